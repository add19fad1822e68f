package pack

import (
	"slices"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
)

// Room is how many pods of one member a domain holds.
type Room struct {
	Domain snapshot.Domain
	Pods   int
}

// Domain returns where one group of a member goes. It is zero for a group that has no pods, or is not there.
func (f *Solver) Domain(member, group int) snapshot.Domain {
	for _, s := range f.assignmentsOf(member) {
		if group >= 0 && group < int(s.groups) {
			return f.view.Domain(placeAt(f.level, s.bin))
		}
		group -= int(s.groups)
	}
	return snapshot.Domain{}
}

func (f *Solver) assignmentsOf(member int) []assignment {
	at := func(member int) int {
		index, _ := slices.BinarySearchFunc(f.assignments, member, func(s assignment, member int) int { return int(s.member) - member })
		return index
	}
	return f.assignments[at(member):at(member+1)]
}

// Layout is how a member's groups lie.
type Layout struct {
	// Domains is how many they take, on the level of Key, which is empty for the whole cluster.
	Domains int
	Key     string
	// OnePerValue says that each group has a value of that label to itself, and is whole in it.
	OnePerValue bool
	// Rivals says that the groups already keep each other out, and Contested that pods of another shape may take their room.
	Rivals, Contested bool
}

// Contested reports whether pods of one shape may take the room that those of another need.
func (f *Solver) Contested() bool {
	return slices.ContainsFunc(f.assignments, func(s assignment) bool { return s.contested })
}

// IsTied reports whether the members ask to be near each other, so that none is kept to nodes of its own.
func (f *Solver) IsTied() bool { return f.wide }

// Layout returns that of a member, on the level at which it was fitted.
func (f *Solver) Layout(member int) Layout { return f.layoutOn(f.level, f.assignmentsOf(member)) }

// layoutOn takes the solver's level, or one further out.
func (f *Solver) layoutOn(level int32, assignments []assignment) Layout {
	layout := Layout{OnePerValue: !f.spans(), Rivals: f.rivals}
	if int(level) < len(f.view.Keys()) {
		layout.Key = f.view.Keys()[level]
	}
	values, domains := map[int32]bool{}, map[place]bool{}
	for _, s := range assignments {
		domain := f.view.Ancestor(placeAt(f.level, s.bin), level)
		class := f.view.At(domain).Class
		layout.OnePerValue = layout.OnePerValue && s.groups == 1 && !values[class]
		layout.Contested = layout.Contested || s.contested
		values[class], domains[domain] = true, true
	}
	layout.Domains = len(domains)
	if f.spans() && !f.rules.BestEffort {
		layout.Domains = len(assignments)
	}
	return layout
}

// Rooms returns the room for a member's pods in each domain of the rules' levels, innermost level first.
func Rooms(s *snapshot.Snapshot, rules *fit.Rules, member fit.Member) (rooms []Room) {
	f, members := new(Solver), []fit.Member{member}
	f.open(s, rules, members)
	f.measure(members, rules.Exclusive && !rules.BestEffort)
	for _, key := range rules.Keys {
		level := int32(slices.Index(s.Keys(), key))
		for index, d := range s.Level(level) {
			if d.Labelled {
				rooms = append(rooms, Room{s.Domain(placeAt(level, int32(index))), f.roomIn(0, &d)})
			}
		}
	}
	return rooms
}

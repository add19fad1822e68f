package turnover

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// mostSums bounds the work of worstCase.
const mostSums = 1 << 24

// worstCase returns, for each number of old pods that stay, how many more new pods fit whichever those are.
//
// The new pods are alike, so the scheduler's choices do not change how many fit: it stops when each domain is full, or is
// at its limit. That leaves the choice of old pods. The least sum over nodes is a min-plus convolution of each
// node's room. A spread's floor ties the domains together, so each value that it can end at is tried in turn.
//
// One limit is followed like that: the one that spans nodes, or else the spread over hosts. The others are held at their lowest floor.
func (t *turnover) worstCase() (more []int, exact bool) {
	lead, exact := t.leadLimit()
	if lead == nil && !exact {
		return make([]int, t.oldPods+1), false
	}
	takes, occupied := slices.Clone(t.takes), make([]occupiedNode, len(t.occupied))
	for i, o := range t.occupied {
		occupied[i] = occupiedNode{o.node, slices.Clone(o.takes)}
	}
	for _, l := range t.limits {
		if l != lead {
			exact = t.floorStays(l) && exact
			l.narrow(takes, occupied)
		}
	}
	if lead == nil {
		lead = &domainLimit{domainOf: make([]int32, len(takes)), base: []int32{0}}
	}
	// Otherwise the floor can fall, and pods that were placed before are more than the formula allows.
	exact = exact && (!lead.floats || lead.perOld == 0 || lead.perNew > 0 && !slices.ContainsFunc(occupied, func(o occupiedNode) bool {
		return lead.domainOf[o.node] >= 0 && !o.eachMakesRoom()
	}))
	if t.oldPods*t.oldPods > mostSums {
		return t.withoutLeaving(lead, takes, occupied), false
	}
	rooms, outside := lead.rooms(takes, occupied)
	lowest, highest := lead.floorRange(rooms)
	if int(highest-lowest)*(t.oldPods*t.oldPods+len(rooms)) > mostSums {
		return convolve(lead.leastAt(lowest, rooms, false), outside), false
	}
	least := lead.leastAt(highest, rooms, false)
	for floor := lowest; floor < highest; floor++ {
		for k, pods := range lead.leastAt(floor, rooms, true) {
			least[k] = min(least[k], pods)
		}
	}
	return convolve(least, outside), exact
}

// leadLimit returns the limit to follow. It fails if two that change as pods come and go span nodes.
func (t *turnover) leadLimit() (lead *domainLimit, ok bool) {
	for _, l := range t.limits {
		if l.key != corev1.LabelHostname && l.perNew+l.perOld > 0 {
			if lead != nil {
				return nil, false
			}
			lead = l
		}
	}
	if at := slices.IndexFunc(t.limits, func(l *domainLimit) bool { return l.floats && l.perNew > 0 }); lead == nil && at >= 0 {
		lead = t.limits[at]
	}
	return lead, true
}

// floorStays reports whether a limit's floor is at its lowest for as long as it matters.
func (t *turnover) floorStays(l *domainLimit) bool {
	if !l.floats || l.perNew+l.perOld == 0 {
		return true
	}
	floor, empty := l.floor(l.base), 0
	for node, domain := range l.domainOf {
		if domain < 0 || l.base[domain] > floor || l.perOld > 0 && t.hasOld(node) {
			continue
		}
		empty++
		if t.takes[node] == 0 || empty > t.Want {
			return true
		}
	}
	return false
}

func (t *turnover) hasOld(node int) bool {
	_, found := slices.BinarySearchFunc(t.occupied, node, func(o occupiedNode, node int) int { return int(o.node) - node })
	return found
}

// narrow applies a limit, at its lowest floor, to each node by itself.
func (l *domainLimit) narrow(takes []int32, occupied []occupiedNode) {
	floor := l.floor(l.base)
	for node, domain := range l.domainOf {
		if domain >= 0 {
			takes[node] = min(takes[node], l.takes(l.base[domain], floor))
		}
	}
	for _, o := range occupied {
		for stay := 0; stay < len(o.takes) && l.domainOf[o.node] >= 0; stay++ {
			o.takes[stay] = min(o.takes[stay], l.takes(l.base[l.domainOf[o.node]]+int32(stay)*l.perOld, floor))
		}
	}
}

func (o *occupiedNode) eachMakesRoom() bool {
	return len(slices.Compact(slices.Clone(o.takes))) == len(o.takes)
}

// rooms returns the least room of each domain, by the old pods that stay in it, and that of the nodes outside all.
func (l *domainLimit) rooms(takes []int32, occupied []occupiedNode) (rooms [][]int, outside []int) {
	sums := make([]int, len(l.base)+1)
	for _, o := range occupied {
		takes[o.node] = 0
	}
	for node, domain := range l.domainOf {
		sums[domain+1] += int(takes[node])
	}
	rooms = make([][]int, len(sums))
	for i := range rooms {
		rooms[i] = sums[i : i+1]
	}
	for _, o := range occupied {
		room := &rooms[l.domainOf[o.node]+1]
		*room = convolve(*room, o.takes)
	}
	return rooms[1:], rooms[0]
}

// level is a domain's count when it is full, and so many old pods stay in it.
func (l *domainLimit) level(domain, stay, room int) int32 {
	return l.base[domain] + int32(stay)*l.perOld + int32(min(room, plenty))*l.perNew
}

// floorRange returns the lowest and the highest floor at which the scheduler can stop.
func (l *domainLimit) floorRange(rooms [][]int) (lowest, highest int32) {
	if !l.floats {
		return 0, 0
	}
	lowest, highest = 2*plenty, 2*plenty
	for domain, room := range rooms {
		most := int32(0)
		for stay, pods := range room {
			lowest, most = min(lowest, l.level(domain, stay, pods)), max(most, l.level(domain, stay, pods))
		}
		highest = min(highest, most)
	}
	return lowest, highest
}

// leastAt returns the least sum of the domains' pods at one floor, by the old pods that stay. If
// held, only those choices count in which some domain cannot rise above that floor.
func (l *domainLimit) leastAt(floor int32, rooms [][]int, held bool) []int {
	all, holding, fixed, fixedHolds := []int{0}, []int{impossible}, 0, false
	for domain, room := range rooms {
		if len(room) == 1 {
			fixed, fixedHolds = fixed+min(room[0], int(l.takes(l.base[domain], floor))), fixedHolds || l.level(domain, 0, room[0]) <= floor
			continue
		}
		pods, ifHolds := make([]int, len(room)), make([]int, len(room))
		for stay := range room {
			pods[stay], ifHolds[stay] = min(room[stay], int(l.takes(l.base[domain]+int32(stay)*l.perOld, floor))), impossible
			if l.level(domain, stay, room[stay]) <= floor {
				ifHolds[stay] = pods[stay]
			}
		}
		holding = convolve(holding, pods)
		for k, sum := range convolve(all, ifHolds) {
			holding[k] = min(holding[k], sum)
		}
		all = convolve(all, pods)
	}
	if held && !fixedHolds {
		all = holding
	}
	return convolve(all, []int{fixed})
}

// withoutLeaving is a lower bound for very many old pods: only the last to go makes room.
func (t *turnover) withoutLeaving(l *domainLimit, takes []int32, occupied []occupiedNode) []int {
	sum := func(counts []int32) int {
		rooms, outside := l.rooms(takes, nil)
		floor, _ := l.floorRange(rooms)
		for domain, room := range rooms {
			outside[0] += min(room[0], int(l.takes(counts[domain], floor)))
		}
		return outside[0]
	}
	more, counts := make([]int, t.oldPods+1), slices.Clone(l.base)
	more[0] = sum(counts)
	for _, o := range occupied {
		takes[o.node] = o.takes[len(o.takes)-1]
		if l.domainOf[o.node] >= 0 {
			counts[l.domainOf[o.node]] += int32(len(o.takes)-1) * l.perOld
		}
	}
	more[t.oldPods] = sum(counts)
	return more
}

const impossible = 1 << 30

// convolve returns, for each sum of two indexes, the least sum of the two values.
func convolve[N int | int32](a []int, b []N) []int {
	least := make([]int, len(a)+len(b)-1)
	for k := range least {
		least[k] = impossible
	}
	for j, y := range b {
		for i, x := range a {
			least[i+j] = min(least[i+j], x+int(y))
		}
	}
	return least
}

package platform

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

// This file tells another writer from a webhook. The API server lists in managedFields who has set each
// field, before any webhook runs. So what a webhook does to our write stays ours, or is nobody's.

// manager is one entry of the live service's managedFields.
type manager struct {
	name string
	at   time.Time
	// fields has a key for each field that it owns, with those below that.
	fields map[string]any
}

// managers returns the writers of the live service's spec and metadata: when we last wrote, and all others.
// Our writes are the driver's, or those of whoever has set our stamp.
func (c *Component) managers() (ourLast time.Time, others []manager) {
	var stamped *object.Doc
	if c.Stored != nil && c.hasOurStamp() {
		stamped = object.Of(map[string]any{})
		c.In(stamped).Annotation(record.Goal).Set(c.Stored.Stamp())
	}
	for _, entry := range c.Live.Field("metadata", "managedFields").Items() {
		m := manager{name: entry.Field("manager").Text(), at: object.Get[metav1.Time](entry.Field("time")).Time}
		m.fields, _ = entry.Field("fieldsV1").Raw().(map[string]any)
		always := func(_, _ object.Node) bool { return true }
		switch {
		case entry.Field("subresource").Text() != "":
		case m.name == record.FieldManager, stamped != nil && ownsAny(m.fields, c.Live.Field(), stamped.Field(), always):
			ourLast = slices.MaxFunc([]time.Time{ourLast, m.at}, time.Time.Compare)
		default:
			others = append(others, m)
		}
	}
	return ourLast, others
}

// ownsAny reports whether a test holds for one of the owned fields that are wanted, given the field in the live and the wanted object.
func ownsAny(owned map[string]any, live, wanted object.Node, test func(live, wanted object.Node) bool) bool {
	if !wanted.Exists() {
		return false
	}
	if len(owned) == 0 {
		return test(live, wanted)
	}
	for key, below := range owned {
		fields, _ := below.(map[string]any)
		switch sort, name, _ := strings.Cut(key, ":"); sort {
		case "f":
			if ownsAny(fields, live.Field(name), wanted.Field(name), test) {
				return true
			}
		case "k":
			liveItem, isLive := itemWith(live, name)
			wantedItem, isWanted := itemWith(wanted, name)
			if isLive && isWanted && ownsAny(fields, liveItem, wantedItem, test) {
				return true
			}
		}
	}
	return false
}

// itemWith returns the item of a list that has the keys in a JSON object. One that is left to its default counts as equal.
func itemWith(list object.Node, keys string) (_ object.Node, found bool) {
	var values map[string]any
	if utiljson.Unmarshal([]byte(keys), &values) != nil {
		return object.Node{}, false
	}
	for _, item := range list.Items() {
		isOther := func(name string) bool {
			return item.Field(name).Exists() && !reflect.DeepEqual(item.Field(name).Raw(), values[name])
		}
		if !slices.ContainsFunc(sorted.Keys(values), isOther) {
			return item, true
		}
	}
	return object.Node{}, false
}

// ownerOfDifference names another writer who has given a field of the live template another value than ours, or returns "".
func (c *Component) ownerOfDifference() string {
	_, others := c.managers()
	if len(others) == 0 {
		return ""
	}
	wanted := object.Of(map[string]any{})
	for _, place := range c.Revised() {
		place.In(wanted).Take(cmp.Or(c.Answer, c.Desired.Doc))
	}
	for _, place := range slices.Concat(c.Steering(), c.NotOnPods(), []object.Node{c.Annotation(record.Goal)}) {
		place.In(wanted).Delete()
	}
	for _, m := range others {
		if len(m.fields) > 0 && ownsAny(m.fields, c.Live.Field(), wanted.Field(), differs) {
			return m.name
		}
	}
	return ""
}

// differs leaves out how an amount is spelt, which the server changes.
func differs(live, wanted object.Node) bool {
	stored, storedErr := quantity.Parse(fmt.Sprint(live.Raw()))
	asked, askedErr := quantity.Parse(fmt.Sprint(wanted.Raw()))
	if storedErr == nil && askedErr == nil {
		return stored.Cmp(asked) != 0
	}
	return !workload.Holds(live, wanted)
}

// UndoneBy names the writer who has undone the component's template after it was sent, or returns "".
// wasSeen says that the template has been seen as written, so that no difference can be a webhook's.
func (c *Component) UndoneBy(wasSeen bool) string {
	if c.Live == nil || c.Written {
		return ""
	}
	if owner := c.ownerOfDifference(); owner != "" {
		return owner
	}
	// What has only been taken out has no owner, so it is whoever wrote last.
	isUndone := c.Stored == nil || c.likeness != workload.Same && (wasSeen || !c.wasLastApplied())
	ourLast, others := c.managers()
	var last manager
	for _, m := range others {
		if isUndone && !m.at.Before(ourLast) && !m.at.Before(last.at) {
			last = m
		}
	}
	return last.name
}

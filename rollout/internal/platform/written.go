package platform

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
)

// evidence is what a platform knows of earlier writes.
type evidence struct {
	// makesRevisions says that each write leaves one.
	makesRevisions bool
	// latestStamp is that of the newest revision.
	latestStamp string
	// first is the first of the newest revisions under the live stamp, or nil, and several says that there are more.
	first   *workload.Template
	several bool
	// keepsHeldBounds reports whether other bounds than the desired ones are to stay for now. It may be nil.
	keepsHeldBounds func() bool
}

// compareStored answers "is our template written?", and chooses the stamp in case it is not. docs/architecture.md has the cases.
func (c *Component) compareStored(known evidence) {
	c.Stamp = c.digest
	if c.Stored == nil {
		return
	}
	// A write under a stamp that is in use could not be told from the one before it.
	if c.hasOurStamp() || record.DigestIn(known.latestStamp) == c.digest {
		c.Stamp = c.freshStamp()
	}
	live := c.forComparing(*c.Stored)
	var sameBounds bool
	c.likeness, sameBounds = c.Compare(live)
	c.keepsHeldBounds = !sameBounds && known.keepsHeldBounds != nil && c.hasOurStamp() && known.keepsHeldBounds()
	answer, answered := c.Within(c.Answer)
	switch {
	case !sameBounds && !c.keepsHeldBounds:
	case c.likeness == workload.Same:
		c.Written = true
	case answered && answer.Stamp() == live.Stamp():
		c.likeness, _ = c.forComparing(answer).Compare(live)
		c.Written = c.likeness == workload.Same
	case c.hasOurStamp() && c.wasLastApplied() && !c.wasEdited(live):
		c.Assumed = c.clusterMadeTheDifference(live, known)
		c.Written = c.Assumed
	case !c.hasOurStamp():
		// Without a stamp only known defaults count, unless placement has noted this very template.
		placed := record.At[workload.Prediction](live.Annotation(record.Revision)).Exact == c.digest
		c.Written = placed && c.likeness == workload.Extended
	}
}

// wasEdited reports whether a difference in the live template cannot be a webhook's: another writer owns it, or the dry run does not have it.
func (c *Component) wasEdited(live workload.Template) bool {
	answer, answered := c.Within(c.Answer)
	if answered && c.Difference(c.forComparing(answer)) == "" && c.Difference(live) != "" {
		return true
	}
	return c.ownerOfDifference() != ""
}

// clusterMadeTheDifference tells what the cluster has done to a template that we stamped from what someone has edited since.
// The first revision under that stamp is what our write became, and an edit makes a second. Where nothing shows it,
// the template is written once more, under a stamp that says what was found, and is taken if it comes back alike.
func (c *Component) clusterMadeTheDifference(live workload.Template, known evidence) bool {
	first := known.first
	if c.likeness == workload.Extended && (!known.several || live.HeldBy(*first)) {
		return true
	}
	stampOfFound := record.Again(c.digest, live.Fingerprint())
	cameBackAlike := live.Stamp() == stampOfFound
	if !known.several && (cameBackAlike || first != nil && c.wasStoredAs(live, *first)) {
		c.Spec.Note(rollout.CodeTemplateAltered, "the cluster has not stored "+cmp.Or(c.Difference(live), "the template")+" as it was written, and what it stored is rolled out",
			"compare the live object with the manifest: a field is unknown to the cluster, or a webhook changes it")
		return true
	}
	awaitsRevision := first == nil && known.makesRevisions
	if !cameBackAlike && !awaitsRevision {
		c.Stamp = stampOfFound
	}
	return false
}

// wasStoredAs reports whether the first revision of our write shows the live template, and not the desired one.
func (c *Component) wasStoredAs(live, first workload.Template) bool {
	showsLive := live.HeldBy(first) && runsModelOf(first, live)
	wasEditedAway := c.HeldBy(first) && !c.HeldBy(live)
	return showsLive && !wasEditedAway
}

// forComparing returns a template with the desired values in the places that make no new pods.
func (c *Component) forComparing(t workload.Template) workload.Template {
	places := c.NotOnPods()
	if len(places) == 0 {
		return t
	}
	doc := t.Doc().Plain()
	for _, place := range places {
		place.In(doc).Take(c.Desired.Doc)
	}
	return t.In(doc)
}

func (c *Component) hasOurStamp() bool {
	return record.DigestIn(c.Stored.Stamp()) == c.digest && c.SameSwitches(*c.Stored)
}

// wasLastApplied reports whether no other template has been applied since. kubectl leaves our stamp in place.
func (c *Component) wasLastApplied() bool {
	applied, has := c.Within(apply.AppliedIn(c.Live))
	if !has {
		return true
	}
	own := c.forComparing(c.inManifest().In(c.Manifest))
	likeness, _ := own.Compare(c.forComparing(applied))
	return likeness == workload.Same
}

func (c *Component) freshStamp() string {
	return record.Again(c.digest, strconv.Itoa(c.Generation()))
}

// Overwritten reports whether the live template is another rollout's.
func (c *Component) Overwritten() bool {
	// An update by kubectl leaves the last rollout's stamp in place.
	notAnothers := []string{"", c.digest}
	if earlier, known := c.Within(c.Earlier); known && c.HasRecord() {
		notAnothers = append(notAnothers, record.DigestIn(earlier.Stamp()))
	}
	return c.Stored != nil && c.likeness != workload.Same && !slices.Contains(notAnothers, record.DigestIn(c.Stored.Stamp()))
}

// wasEditedSince reports whether a live template is neither the rollout's nor the earlier one, as after kubectl set image.
func (s *Service) wasEditedSince() bool {
	return !s.Policy.Aborts() && slices.ContainsFunc(s.Components, func(c *Component) bool {
		earlier, existed := c.Within(s.Earlier)
		if c.Stored == nil || c.Written || !existed {
			return false
		}
		likeness, _ := c.forComparing(earlier).Compare(c.forComparing(*c.Stored))
		return likeness != workload.Same
	})
}

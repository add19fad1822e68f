package observe

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// compare answers "is our template written?", and chooses the stamp in case it is not.
func (c *Component) compare() {
	if c.Stamp = c.digest; c.Stored == nil {
		return
	}
	// A write under a stamp that is in use could not be told from the one before it.
	if latest := c.Revision(c.Route.LatestCreated); c.hasOurStamp() || latest != nil && record.DigestIn(latest.stamp) == c.digest {
		c.Stamp = c.freshStamp()
	}
	live := c.forComparing(*c.Stored)
	likeness, sameBounds := c.Compare(live)
	c.keepsHeldBounds = !sameBounds && !c.IsRaw() && c.hasOurStamp() && !c.canMendBounds()
	answer, answered := c.Within(c.answer)
	switch c.likeness = likeness; {
	case !sameBounds && !c.keepsHeldBounds:
	case likeness == workload.Same:
		c.Written = true
	case answered && answer.Stamp() == live.Stamp():
		c.likeness, _ = c.forComparing(answer).Compare(live)
		c.Written = c.likeness == workload.Same
	case c.hasOurStamp() && c.wasLastApplied():
		c.Assumed = c.clusterMadeTheDifference(live)
		c.Written = c.Assumed
	case !c.hasOurStamp():
		// Without a stamp only known defaults count, unless placement has noted this very template.
		placed := record.At[workload.Prediction](live.Annotation(record.Revision)).Exact == c.digest
		c.Written = placed && likeness == workload.Extended
	}
	if c.ByDeployment() {
		c.compareInPlace(live)
	}
}

// canMendBounds reports whether it is time for the new revision that gives the template its true bounds.
// The rollout that an earlier release began with other bounds is finished first.
func (c *Component) canMendBounds() bool {
	latest := c.Revision(c.Route.LatestCreated)
	unfinished := latest == nil || latest.Percent < 100 || slices.ContainsFunc(c.Revisions, func(r *Revision) bool {
		return r != latest && r.Ready+r.Starting+r.Terminating > 0
	})
	selectsRevision := record.At[workload.Prediction](c.Annotation(record.Revision)).Generation > 0
	if !unfinished && (c.isNamed() || selectsRevision) {
		c.Bounds().Note(rollout.CodeTemplateAltered, "the live template has other bounds, which a revision that is made outside a rollout would get",
			"give the revision another name, or apply placement again with the live service")
	}
	return !unfinished && !c.isNamed() && !selectsRevision && !c.BehindRouter && !c.Policy.Aborts()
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

// isNamed reports whether the manifest gives a Knative Service's revision its name.
func (c *Component) isNamed() bool {
	return c.Kind == workload.KnativeService && c.Meta.Field("name").Text() != ""
}

// wasLastApplied reports whether no other template has been applied since. kubectl leaves our stamp in place.
func (c *Component) wasLastApplied() bool {
	applied, has := c.Within(AppliedIn(c.Live))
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

// clusterMadeTheDifference tells what the cluster has done to a template that we
// stamped from what someone has edited since. The first revision under that stamp is
// what our write became, and an edit makes a second. Where nothing shows it, the template
// is written once more, under a stamp that says what was found, and is taken if it comes back alike.
func (c *Component) clusterMadeTheDifference(live workload.Template) bool {
	stamp, found := live.Annotation(record.Goal).Text(), record.Again(c.digest, live.Fingerprint())
	first, several := c.firstUnder(stamp)
	if c.likeness == workload.Extended && (!several || live.HeldBy(*first)) {
		return true
	}
	if !several && (stamp == found || first != nil && live.HeldBy(*first) && runsModelOf(*first, live) && (c.HeldBy(live) || !c.HeldBy(*first))) {
		c.Spec.Note(rollout.CodeTemplateAltered, "the cluster has not stored "+cmp.Or(c.Difference(live), "the template")+" as it was written, and what it stored is rolled out",
			"compare the live object with the manifest: a field is unknown to the cluster, or a webhook changes it")
		return true
	}
	if stamp != found && (first != nil || c.IsRaw()) {
		c.Stamp = found
	}
	return false
}

// firstUnder returns the first of the newest revisions that have a stamp, or nil.
func (c *Component) firstUnder(stamp string) (first *workload.Template, several bool) {
	for i := len(c.Revisions) - 1; i >= 0; i-- {
		if r := c.Revisions[i]; r.stamp == stamp && !r.Replaced {
			first, several = &workload.Template{Kind: workload.KnativeService, Spec: r.Doc.Field("spec"), Meta: r.Doc.Field("metadata")}, first != nil
		} else if first != nil {
			break
		}
	}
	return first, several
}

// runsModelOf reports whether a Knative template has the images and the model of a KServe component.
func runsModelOf(made, component workload.Template) bool {
	source := made.Annotation("internal.serving.kserve.io/storage-initializer-sourceuri")
	if uri := component.Spec.Field(component.Model(), "storageUri"); component.Model() != "" && uri.Exists() && source.Exists() && source.Text() != uri.Text() {
		return false
	}
	containers := object.PodSpec(made.Spec).Containers
	return !slices.ContainsFunc(component.Pod().Spec.Containers, func(wanted corev1.Container) bool {
		return wanted.Image != "" && !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Image == wanted.Image })
	})
}

// isOfLiveSpec reports whether the last created revision is that of the live spec, not of the one before.
func (c *Component) isOfLiveSpec(latest *Revision) bool {
	if name := c.Stored.Meta.Field("name").Text(); name != "" && !c.OnKServe() {
		return name == latest.Name
	}
	service := c.Route.service
	_, reason := condition(service, "ConfigurationsReady")
	configured := caughtUp(service) && reason != "OutOfDate"
	if stamp := c.Stored.Annotation(record.Goal).Text(); stamp != "" {
		return latest.stamp == stamp && (record.DigestIn(stamp) == c.digest && c.wasLastApplied() || configured)
	}
	passedOn := workload.TemplateOf(service)
	return configured && (!c.OnKServe() || passedOn.Annotation(workload.MinScale).Text() == strconv.Itoa(c.Stored.Spec.Field("minReplicas").Int(1)) && runsModelOf(passedOn, *c.Stored))
}

// Overwritten reports whether the live template is another rollout's.
func (c *Component) Overwritten() bool {
	// An update by kubectl leaves the last rollout's stamp in place.
	return c.Stored != nil && c.likeness != workload.Same && !slices.Contains([]string{"", c.digest}, record.DigestIn(c.Stored.Annotation(record.Goal).Text()))
}

package submit

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/kube"
)

// absentAfter is how long a job may stand in the way of another without any change, before it is taken that nobody drives it.
const absentAfter = 10 * time.Second

// board is what the calls of a submitter share beside the caches. Nothing in it is needed after a restart.
type board struct {
	// creating is held while a new job's place is chosen.
	creating sync.Mutex

	lock sync.Mutex
	// facts is a snapshot without nodes and pods. Each object is read into it once, however many calls need it.
	facts   gang.Snapshot
	mirrors map[kube.Query]*mirror
	// waits has, for each job, since when it has been waiting for each of those ahead. absent are those that it is not worth waiting for.
	waits  map[gang.Workload]map[gang.Workload]time.Time
	absent map[gang.Workload]bool
}

// mirror is what the facts have of one list.
type mirror struct {
	revision kube.Revision
	objects  map[gang.Workload]*unstructured.Unstructured
}

func newBoard(options Options) *board {
	facts, _ := gang.NewSnapshot(nil, nil, corev1.LabelHostname) // The key is valid.
	if options.ExtendedResourceToleration {
		facts = facts.ExtendedResourceToleration(true)
	}
	return &board{facts: facts, mirrors: map[kube.Query]*mirror{}, waits: map[gang.Workload]map[gang.Workload]time.Time{}, absent: map[gang.Workload]bool{}}
}

func nameOf(obj *unstructured.Unstructured) gang.Workload {
	return gang.Workload{Kind: obj.GetKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// snapshot returns the cluster as the caches have it.
func (b *board) snapshot(s *sources, topologyKeys []string) (gang.Snapshot, error) {
	room, err := s.room.Snapshot(topologyKeys...)
	if err != nil {
		return gang.Snapshot{}, err
	}
	b.lock.Lock()
	defer b.lock.Unlock()
	for _, f := range s.facts {
		if err := b.update(f); err != nil && (f.isNeeded || !kube.IsWithheld(err)) {
			return gang.Snapshot{}, err
		}
	}
	return gang.Snapshot(snapshot.Snapshot(room).WithFactsOf((*snapshot.Snapshot)(&b.facts))), nil
}

func (b *board) update(f fact) error {
	known, revision := b.mirrorOf(f.query), f.Revision()
	if failure := f.Status().Failure; failure != nil || known.revision == revision {
		return failure
	}
	listed, err := f.List()
	if err != nil {
		return err
	}
	changed, current := listed[:1:1], make(map[gang.Workload]*unstructured.Unstructured, len(listed))
	for _, item := range listed[1:] {
		obj := item.(*unstructured.Unstructured)
		name := nameOf(obj)
		current[name] = obj
		if was := known.objects[name]; was == nil || was.GetResourceVersion() != obj.GetResourceVersion() {
			changed = append(changed, obj)
			b.forgetWaitsFor(name)
		}
	}
	var gone []runtime.Object
	for name, obj := range known.objects {
		if current[name] == nil {
			gone = append(gone, obj)
			b.forgetWaitsFor(name)
			delete(b.waits, name)
		}
	}
	facts, err := b.facts.Without(gone...)
	if err == nil {
		facts, err = facts.With(changed...)
	}
	if err == nil {
		b.facts, known.revision, known.objects = facts, revision, current
	}
	return err
}

func (b *board) mirrorOf(query kube.Query) *mirror {
	if b.mirrors[query] == nil {
		b.mirrors[query] = &mirror{objects: map[gang.Workload]*unstructured.Unstructured{}}
	}
	return b.mirrors[query]
}

// announce shows the claim of a job that is about to be created.
func (b *board) announce(job *unstructured.Unstructured) error {
	b.lock.Lock()
	defer b.lock.Unlock()
	facts, err := b.facts.With(job)
	if err == nil {
		b.facts = facts
	}
	return err
}

// settle leaves an announced job to its list, whose next read replaces it or takes it away.
func (b *board) settle(s *sources, job *unstructured.Unstructured) {
	b.lock.Lock()
	defer b.lock.Unlock()
	own := s.facts[slices.IndexFunc(s.facts, func(f fact) bool { return f.isNeeded })]
	known := b.mirrorOf(own.query)
	known.revision, known.objects[nameOf(job)] = kube.Revision{}, job
}

// noteAhead records whom a job lets go first.
func (b *board) noteAhead(job gang.Workload, ahead []gang.Workload, now time.Time) {
	b.lock.Lock()
	defer b.lock.Unlock()
	earlier := b.waits[job]
	delete(b.waits, job)
	if len(ahead) == 0 {
		return
	}
	b.waits[job] = map[gang.Workload]time.Time{}
	for _, other := range ahead {
		since, isKnown := earlier[other]
		if !isKnown {
			since = now
		}
		b.waits[job][other] = since
		if now.Sub(since) >= absentAfter {
			b.absent[other] = true
		}
	}
}

// forgetWaitsFor follows a sign of life.
func (b *board) forgetWaitsFor(job gang.Workload) {
	delete(b.absent, job)
	for _, waits := range b.waits {
		delete(waits, job)
	}
}

func (b *board) absentJobs() (jobs []gang.Workload) {
	b.lock.Lock()
	defer b.lock.Unlock()
	for job := range b.absent {
		jobs = append(jobs, job)
	}
	return jobs
}

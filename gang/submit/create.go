package submit

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/record"
)

// create makes the job. One that is refused for good is looked at again with the nodes as they are now.
func (r *run) create(ctx context.Context, seen observed) (gang.Turn, error) {
	turn, created, err := r.decideCreation(seen)
	if errors.As(err, new(*gang.NoFitError)) {
		if err := r.sources.catchUpOnAll(ctx); err != nil {
			return turn, err
		}
		turn, created, err = r.decideCreation(seen)
	}
	if err != nil {
		return turn, err
	}
	defer r.board.settle(r.sources, created)
	if err := r.createPodGroups(ctx, turn.Writes[0]); err != nil {
		return turn, err
	}
	if err := r.send(ctx, turn.Writes); err != nil {
		return turn, err
	}
	return turn, r.readClaimsAfresh(ctx, created.GetAnnotations()[record.Gang])
}

// decideCreation takes this process's new jobs one at a time, and shows each claim to the next before it is written. That only spares them a conflict.
func (r *run) decideCreation(seen observed) (_ gang.Turn, created *unstructured.Unstructured, _ error) {
	r.board.creating.Lock()
	defer r.board.creating.Unlock()
	turn, err := r.decide(r.marked.manifest, seen)
	if err != nil {
		return turn, nil, err
	}
	created = new(unstructured.Unstructured)
	if err := created.UnmarshalJSON(turn.Writes[0].Body); err != nil {
		return turn, nil, err
	}
	return turn, created, r.board.announce(created)
}

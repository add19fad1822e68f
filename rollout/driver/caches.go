package driver

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/internal/kube"
)

const defaultKeepCaches = 2 * time.Minute

// ErrClosed ends the calls of a driver that has been closed. As after a cancelled context, another driver can go on.
var ErrClosed = kube.ErrClosed

// Warm reads the nodes and their pods, so that no call has to wait for that, and keeps them current until [Driver.Close].
// It does nothing under SkipRoom. After an error, or without the right to watch them, the next call reads them.
func (d *Driver) Warm(ctx context.Context) error {
	if err := d.checkClient(); err != nil || d.options.SkipRoom {
		return err
	}
	d.caches.KeepRoom()
	changed := kube.NewSignal()
	room := d.caches.Room(ctx, changed)
	defer room.Nodes.Unsubscribe(changed)
	defer room.Pods.Unsubscribe(changed)
	for {
		if _, err := room.Snapshot(); !errors.Is(err, kube.ErrUnlisted) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close ends the caches, and returns once the driver has no goroutine left. Calls that are under way, and later ones, end with [ErrClosed].
func (d *Driver) Close() {
	if d.checkClient() == nil {
		d.caches.Close()
		d.stepped.closeAll()
		d.client.CloseIdleConnections()
	}
}

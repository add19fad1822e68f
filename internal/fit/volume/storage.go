// Package volume says where a pod's volume claims let it run, and beside which other pods.
package volume

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/object"
)

// The kinds that bear on where a volume can be used.
var (
	Claim            = object.CoreKind("PersistentVolumeClaim")
	PersistentVolume = object.CoreKind("PersistentVolume")
	Class            = object.Kind{APIVersion: "storage.k8s.io/v1", Name: "StorageClass", GoPackage: "api/storage/v1"}
	Driver           = object.Kind{APIVersion: Class.APIVersion, Name: "CSIDriver", GoPackage: Class.GoPackage}

	Kinds = []object.Kind{Claim, PersistentVolume, Class, Driver}
)

// Storage is what is known of those objects. It is immutable, and its zero value knows nothing.
type Storage struct {
	claims  table[claim]
	volumes table[persistentVolume]
	classes table[class]
	drivers table[driver]
}

// table is nil if its kind has not been read.
type table[T any] map[types.NamespacedName]T

func (t table[T]) named(name string) (T, bool) {
	entry, found := t[types.NamespacedName{Name: name}]
	return entry, found
}

type claim struct {
	// volumeName is empty until it is bound.
	volumeName, className string
	modes                 []corev1.PersistentVolumeAccessMode
	isLost                bool
	// selectedNode is the one for which its volume is being made, or nil.
	selectedNode *corev1.NodeSelector
}

type persistentVolume struct {
	nodes []corev1.NodeSelector
	modes []corev1.PersistentVolumeAccessMode
	// csiDriver is empty for any other volume. Of those, isDisk marks the ones that are attached to a node.
	csiDriver string
	isDisk    bool
}

type class struct {
	provisioner string
	waitsForPod bool
	isDefault   bool
	created     int64
	nodes       []corev1.NodeSelector
}

type driver struct{ attaches, tracksCapacity bool }

// Change is some objects of one kind.
type Change struct {
	Kind object.Kind
	Docs []*object.Doc
	// Removes says that they have gone, and Replaces that they are all there is.
	Removes, Replaces bool
}

// With returns the storage after a change. Even one without objects makes its kind known.
func (s Storage) With(change Change) Storage {
	switch change.Kind {
	case Claim:
		s.claims = changed(s.claims, change, readClaim)
	case PersistentVolume:
		s.volumes = changed(s.volumes, change, readVolume)
	case Class:
		s.classes = changed(s.classes, change, readClass)
	case Driver:
		s.drivers = changed(s.drivers, change, readDriver)
	}
	return s
}

func changed[T any](before table[T], change Change, read func(*object.Doc) T) table[T] {
	if before == nil && change.Removes {
		return nil
	}
	if change.Replaces {
		before = nil
	}
	after := make(table[T], len(before)+len(change.Docs))
	maps.Copy(after, before)
	for _, doc := range change.Docs {
		name := types.NamespacedName{Name: doc.Name()}
		if change.Kind == Claim {
			name.Namespace = doc.Namespace()
		}
		if change.Removes {
			delete(after, name)
		} else {
			after[name] = read(doc)
		}
	}
	return after
}

func readClaim(doc *object.Doc) claim {
	stored := object.Get[corev1.PersistentVolumeClaim](doc.Field())
	read := claim{
		className: ptr.Deref(stored.Spec.StorageClassName, ""),
		modes:     append([]corev1.PersistentVolumeAccessMode(nil), stored.Spec.AccessModes...),
		isLost:    stored.DeletionTimestamp != nil || stored.Status.Phase == corev1.ClaimLost,
	}
	if stored.Status.Phase == corev1.ClaimBound || stored.Annotations["pv.kubernetes.io/bind-completed"] != "" {
		read.volumeName = stored.Spec.VolumeName
	}
	if node := stored.Annotations["volume.kubernetes.io/selected-node"]; node != "" {
		read.selectedNode = nodeNamed(node)
	}
	return read
}

func readVolume(doc *object.Doc) persistentVolume {
	stored := ptr.To(object.Get[corev1.PersistentVolume](doc.Field())).DeepCopy()
	spec := &stored.Spec
	read := persistentVolume{nodes: nodesOfVolume(stored), modes: spec.AccessModes}
	if spec.CSI != nil {
		read.csiDriver = spec.CSI.Driver
	}
	isCloudDisk := spec.AWSElasticBlockStore != nil || spec.GCEPersistentDisk != nil || spec.AzureDisk != nil || spec.Cinder != nil || spec.VsphereVolume != nil
	read.isDisk = isCloudDisk || spec.ISCSI != nil || spec.FC != nil || spec.RBD != nil
	return read
}

func readClass(doc *object.Doc) class {
	stored := ptr.To(object.Get[storagev1.StorageClass](doc.Field())).DeepCopy()
	return class{
		provisioner: stored.Provisioner,
		waitsForPod: ptr.Deref(stored.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer,
		isDefault:   stored.Annotations["storageclass.kubernetes.io/is-default-class"] == "true",
		created:     stored.CreationTimestamp.Unix(),
		nodes:       nodesOfTopologies(stored.AllowedTopologies),
	}
}

func readDriver(doc *object.Doc) driver {
	spec := object.Get[storagev1.CSIDriverSpec](doc.Field("spec"))
	return driver{attaches: ptr.Deref(spec.AttachRequired, true), tracksCapacity: ptr.Deref(spec.StorageCapacity, false)}
}

package volume

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/doubt"
)

// Sharing is how many pods can use a volume at a time.
type Sharing int

const (
	// Shared is any number, on any nodes.
	Shared Sharing = iota
	// OneNode is those of one node. The scheduler does not know that: it may bind a pod elsewhere, which then never starts.
	OneNode
	// OnePod is a single one.
	OnePod
)

// Mount is what one volume demands of a pod's node. The zero value demands nothing.
type Mount struct {
	// Claim is the one that the pod names. It is empty if the pod gets one of its own, or a controller is yet to make it.
	Claim string
	// Never completes "the claim", if no node takes the pod.
	Never string
	// Nodes are selectors that a node must all meet.
	Nodes   []corev1.NodeSelector
	Sharing Sharing
	// Unread says that an object is missing to tell the nodes or the sharing. Unshown is how few pods the claim may then allow.
	Unread  bool
	Unshown Sharing
	// Unbound says that the first pod's node decides where the volume will be.
	Unbound bool

	volume string
	// unsure is zero if the rest is certain.
	unsure uncertainty
}

// uncertainty has what completes "the claim", and its cure.
type uncertainty struct{ what, cure string }

var (
	claimsUnread  = uncertainty{"was not read", "allow listing persistentvolumeclaims, or give them to the snapshot"}
	volumesUnread = uncertainty{"has a volume or a class that was not read", "allow listing persistentvolumes, storageclasses and csidrivers, or give them to the snapshot"}
	notMade       = uncertainty{"is yet to be made by a controller", "keep the pods to nodes where its storage class works"}
	bindsAtOnce   = uncertainty{"is not bound yet, and gets its volume wherever its class chooses", "wait until it is bound, or use a class that is WaitForFirstConsumer"}
	needsVolume   = uncertainty{"is not bound yet, and no class is sure to make a volume for it", "make sure that there is a free volume, or storage, where the pods fit"}
)

// MountOf returns what a volume demands. It allocates only for a claim whose volume is being made.
func (s *Storage) MountOf(namespace string, volume *corev1.Volume) (mount Mount) {
	switch {
	case volume.PersistentVolumeClaim != nil:
		mount = s.ofClaim(types.NamespacedName{Namespace: namespace, Name: volume.PersistentVolumeClaim.ClaimName})
		mount.Claim = volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		mount = s.ofClass(s.classNameOf(&volume.Ephemeral.VolumeClaimTemplate.Spec))
	}
	mount.volume = volume.Name
	return mount
}

func (s *Storage) ofClaim(name types.NamespacedName) Mount {
	claim, found := s.claims[name]
	switch {
	case name.Name == "":
		return Mount{unsure: notMade}
	case s.claims == nil:
		return Mount{Unread: true, Unshown: OnePod, unsure: claimsUnread}
	case !found:
		return Mount{Never: "does not exist"}
	case claim.isLost:
		return Mount{Never: "is being deleted, or has lost its volume"}
	}
	mount := s.ofBound(&claim)
	if claim.volumeName == "" {
		mount = s.ofUnbound(&claim)
	}
	if slices.Contains(claim.modes, corev1.ReadWriteOncePod) {
		mount.Sharing = OnePod
	}
	return mount
}

func (s *Storage) ofBound(claim *claim) Mount {
	volume, found := s.volumes.named(claim.volumeName)
	if s.volumes == nil {
		return Mount{Unread: true, Unshown: sharingOf(claim.modes), unsure: volumesUnread}
	}
	if !found {
		return Mount{Never: "is bound to a volume that does not exist"}
	}
	mount := Mount{Nodes: volume.nodes}
	// It is the volume's modes that the attach controller goes by.
	switch sharing := sharingOf(volume.modes); {
	case sharing == Shared:
	case volume.csiDriver != "" && s.drivers == nil:
		mount.Unread, mount.Unshown, mount.unsure = true, sharing, volumesUnread
	case volume.isDisk, volume.csiDriver != "" && s.attaches(volume.csiDriver):
		mount.Sharing = sharing
	}
	return mount
}

func (s *Storage) ofUnbound(claim *claim) Mount {
	mount := s.ofClass(claim.className)
	mount.Unbound = true
	if claim.selectedNode != nil {
		mount.Nodes = []corev1.NodeSelector{*claim.selectedNode}
	}
	return mount
}

// ofClass is for a claim that has no volume yet.
func (s *Storage) ofClass(name string) Mount {
	class, found := s.classes.named(name)
	driver, _ := s.drivers.named(class.provisioner)
	switch {
	case s.classes == nil || s.drivers == nil:
		return Mount{unsure: volumesUnread}
	case !found || class.provisioner == "kubernetes.io/no-provisioner":
		return Mount{unsure: needsVolume}
	case !class.waitsForPod:
		return Mount{Nodes: class.nodes, unsure: bindsAtOnce}
	case driver.tracksCapacity:
		return Mount{Nodes: class.nodes, unsure: needsVolume}
	}
	return Mount{Nodes: class.nodes}
}

// classNameOf returns the class that a claim names, or else the newest default one.
func (s *Storage) classNameOf(spec *corev1.PersistentVolumeClaimSpec) (name string) {
	if spec.StorageClassName != nil {
		return *spec.StorageClassName
	}
	var newest class
	for key, class := range s.classes {
		isNewer := class.created > newest.created || class.created == newest.created && key.Name < name
		if class.isDefault && (name == "" || isNewer) {
			name, newest = key.Name, class
		}
	}
	return name
}

// attaches holds for a driver without an object too.
func (s *Storage) attaches(name string) bool {
	driver, found := s.drivers.named(name)
	return driver.attaches || !found
}

func sharingOf(modes []corev1.PersistentVolumeAccessMode) Sharing {
	if len(modes) == 0 || slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany) {
		return Shared
	}
	return OneNode
}

// Name returns, for example, "the claim weights".
func (m *Mount) Name() string {
	switch {
	case m.Claim != "":
		return "the claim " + m.Claim
	case m.volume != "":
		return "the claim of the volume " + m.volume
	}
	return "a claim"
}

// Doubts returns why so many pods that mount it may fit on fewer nodes than it says. They leave out a volume of [OneNode].
func (m *Mount) Doubts(pods int) (doubts doubt.List) {
	if m.unsure.what != "" {
		doubts.Add(m.doubt(m.unsure))
	} else if m.Unbound && pods > 1 {
		doubts.Add(m.doubt(uncertainty{"is not bound yet, and its first pod decides where the others can run", "bind it first, with one pod"}))
	}
	return doubts
}

// MayBeSplit is the doubt about a volume of [OneNode], where the scheduler has other nodes to choose.
func (m *Mount) MayBeSplit() doubt.Doubt {
	return m.doubt(uncertainty{"attaches to one node at a time, and the scheduler may choose another", "keep the pods to one node, or make the volume ReadOnlyMany or ReadWriteMany"})
}

func (m *Mount) doubt(u uncertainty) doubt.Doubt {
	return doubt.Doubt{Direction: doubt.Smaller, Field: "volumes", Cause: m.Name() + " " + u.what, Cure: u.cure}
}

// Limits reports whether the mount may keep a pod from any node.
func (m *Mount) Limits() bool {
	return m.Never != "" || len(m.Nodes) > 0 || m.Sharing != Shared || m.Unbound || m.unsure.what != ""
}

// MountsOf returns those of a pod that limit it.
func (s *Storage) MountsOf(namespace string, spec *corev1.PodSpec) (mounts []Mount) {
	for i := range spec.Volumes {
		if mount := s.MountOf(namespace, &spec.Volumes[i]); mount.Limits() {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// Uses reports whether a pod mounts a claim.
func Uses(spec *corev1.PodSpec, claim string) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	})
}

// HasClaims reports whether a pod has a volume that may be of use on only some nodes.
func HasClaims(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// OfTemplate returns a volume that goes where a claim would that is yet to be made of a template.
func OfTemplate(template *corev1.PersistentVolumeClaim) corev1.Volume {
	source := &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: template.Spec}}
	return corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{Ephemeral: source}}
}

// OfClaim returns the volume that mounts a claim.
func OfClaim(volumeName, claimName string) corev1.Volume {
	source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName}
	return corev1.Volume{Name: volumeName, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}}
}

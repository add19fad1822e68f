package plane

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
)

// DiskDriver is a CSI driver whose volumes are only objects. It stands in for the provisioner and the attacher, and Kubernetes' own controllers do the rest.
const DiskDriver = "disk.example.com"

func (p *Plane) startDiskDriver(factory informers.SharedInformerFactory) error {
	_, claimErr := factory.Core().V1().PersistentVolumeClaims().Informer().AddEventHandler(onChange(p.provision))
	_, attachmentErr := factory.Storage().V1().VolumeAttachments().Informer().AddEventHandler(onChange(p.attach))
	return errors.Join(claimErr, attachmentErr)
}

// provision makes a volume in the zone of the node that the scheduler has chosen.
func (p *Plane) provision(claim *corev1.PersistentVolumeClaim) {
	nodeName := claim.Annotations["volume.kubernetes.io/selected-node"]
	if claim.Annotations["volume.kubernetes.io/storage-provisioner"] != DiskDriver || claim.Spec.VolumeName != "" || nodeName == "" {
		return
	}
	node, err := p.kube.CoreV1().Nodes().Get(p.ctx, nodeName, metav1.GetOptions{})
	if err != nil {
		return
	}
	name := "pvc-" + string(claim.UID)
	inZone := corev1.NodeSelectorRequirement{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels["zone"]}}
	// It exists already if the claim has changed again.
	_, _ = p.kube.CoreV1().PersistentVolumes().Create(p.ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: *claim.Spec.StorageClassName,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: DiskDriver, VolumeHandle: name}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
			}},
		},
	}, metav1.CreateOptions{})
}

func (p *Plane) attach(attachment *storagev1.VolumeAttachment) {
	if !attachment.Status.Attached {
		// It may have been deleted since.
		_, _ = p.kube.StorageV1().VolumeAttachments().Patch(p.ctx, attachment.Name, types.MergePatchType, []byte(`{"status":{"attached":true}}`), metav1.PatchOptions{}, "status")
	}
}

// checkAttached fails, as a kubelet waits, until the pod's node has all its volumes of the DiskDriver.
func (p *Plane) checkAttached(pod *corev1.Pod) error {
	core := p.kube.CoreV1()
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		// Once the pod has gone, this ends the wait.
		if now, err := core.Pods(pod.Namespace).Get(p.ctx, pod.Name, metav1.GetOptions{}); err != nil || now.UID != pod.UID {
			return err
		}
		claim, err := core.PersistentVolumeClaims(pod.Namespace).Get(p.ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		stored, err := core.PersistentVolumes().Get(p.ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if stored.Spec.CSI == nil {
			continue
		}
		node, err := core.Nodes().Get(p.ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		isThere := func(attached corev1.AttachedVolume) bool {
			return strings.HasSuffix(string(attached.Name), "^"+stored.Spec.CSI.VolumeHandle)
		}
		if !slices.ContainsFunc(node.Status.VolumesAttached, isThere) {
			return errors.New("a volume is not attached")
		}
	}
	return nil
}

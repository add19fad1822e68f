package workload

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/record"
)

// podShape is the Shape of a plain pod template.
func podShape(t Template) Shape {
	annotations, _ := t.Meta.Field("annotations").Raw().(map[string]any)
	delete(annotations, record.Goal)
	return Shape{"labels": t.Meta.Field("labels").Raw(), "annotations": annotations, "spec": t.Spec.Raw()}
}

// RestartedAt is what kubectl rollout restart changes in a template.
const RestartedAt = "kubectl.kubernetes.io/restartedAt"

// podDefaults removes what the API server fills into a pod template.
func podDefaults(shape Shape) {
	// A restart by kubectl is no reason for another.
	shape.at("annotations").omit(RestartedAt)
	spec := shape.at("spec")
	spec.drop(Shape{"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": corev1.DefaultSchedulerName, "terminationGracePeriodSeconds": int64(30)})
	if alias, has := spec["serviceAccount"]; has && (spec["serviceAccountName"] == nil || spec["serviceAccountName"] == alias) {
		spec["serviceAccountName"] = alias
		spec.omit("serviceAccount")
	}
	for _, container := range append(spec.each("containers"), spec.each("initContainers")...) {
		container.drop(Shape{"terminationMessagePath": corev1.TerminationMessagePathDefault, "terminationMessagePolicy": "File", "imagePullPolicy": pullPolicyOf(container)})
		dropProtocols(container)
		for _, name := range []string{"readinessProbe", "livenessProbe", "startupProbe"} {
			container.at(name).drop(Shape{"timeoutSeconds": int64(1), "periodSeconds": int64(10), "successThreshold": int64(1), "failureThreshold": int64(3)})
			container.at(name).at("httpGet").drop(Shape{"scheme": "HTTP", "path": "/"})
		}
		for _, name := range []string{"postStart", "preStop"} {
			container.at("lifecycle").at(name).at("httpGet").drop(Shape{"scheme": "HTTP", "path": "/"})
		}
		for _, variable := range container.each("env") {
			variable.at("valueFrom").at("fieldRef").drop(Shape{"apiVersion": "v1"})
		}
	}
	for _, volume := range spec.each("volumes") {
		for _, source := range []string{"secret", "configMap", "downwardAPI", "projected"} {
			volume.at(source).drop(Shape{"defaultMode": int64(corev1.SecretVolumeSourceDefaultMode)})
		}
		for _, item := range volume.at("downwardAPI").each("items") {
			item.at("fieldRef").drop(Shape{"apiVersion": "v1"})
		}
		volume.at("ephemeral").at("volumeClaimTemplate").at("spec").drop(Shape{"volumeMode": "Filesystem"})
	}
}

func pullPolicyOf(container Shape) string {
	image, _ := container["image"].(string)
	name, _, byDigest := strings.Cut(image[strings.LastIndexByte(image, '/')+1:], "@")
	if _, tag, _ := strings.Cut(name, ":"); tag == "latest" || tag == "" && !byDigest {
		return string(corev1.PullAlways)
	}
	return string(corev1.PullIfNotPresent)
}

package plane

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	networking "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netclient "knative.dev/networking/pkg/client/clientset/versioned"
	netinformers "knative.dev/networking/pkg/client/informers/externalversions"
	netlisters "knative.dev/networking/pkg/client/listers/networking/v1alpha1"
	gatewayapi "sigs.k8s.io/gateway-api/apis/v1"
	gatewayclient "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned"
	gatewayinformers "sigs.k8s.io/gateway-api/pkg/client/informers/externalversions"
	gatewaylisters "sigs.k8s.io/gateway-api/pkg/client/listers/apis/v1"
)

// GatewayAddress takes requests whose host is NAME.NAMESPACE, for an HTTPRoute, a Knative Ingress or a Service of that name.
const GatewayAddress = "127.0.0.1:8051"

// gateway stands in for the controllers of Knative's Ingresses and of HTTPRoutes, and for their proxy. It never retries.
type gateway struct {
	*Plane
	knative   *netclient.Clientset
	api       *gatewayclient.Clientset
	ingresses netlisters.IngressLister
	routes    gatewaylisters.HTTPRouteLister
	services  corelisters.ServiceLister
	endpoints corelisters.EndpointsLister
}

func (p *Plane) startGateway() (err error) {
	g := &gateway{Plane: p}
	sources, err := p.sources("")
	if err == nil {
		err = p.install(func(crd *unstructured.Unstructured) {
			if name := crd.GetName(); name != "httproutes.gateway.networking.k8s.io" && name != "virtualservices.networking.istio.io" {
				crd.Object = nil
			}
		}, sources[2]+"/config/crd/standard/*_httproutes.yaml", sources[3]+"/kubernetes/*.yaml")
	}
	if err != nil {
		return err
	}
	g.knative, g.api = netclient.NewForConfigOrDie(p.rest), gatewayclient.NewForConfigOrDie(p.rest)
	// A resync tries a failed update again.
	knative, api, core := netinformers.NewSharedInformerFactory(g.knative, 5*time.Second), gatewayinformers.NewSharedInformerFactory(g.api, time.Second), informers.NewSharedInformerFactory(p.kube, 0)
	ingresses, routes := knative.Networking().V1alpha1().Ingresses(), api.Gateway().V1().HTTPRoutes()
	g.ingresses, g.routes, g.services, g.endpoints = ingresses.Lister(), routes.Lister(), core.Core().V1().Services().Lister(), core.Core().V1().Endpoints().Lister()
	_, ingressErr := ingresses.Informer().AddEventHandler(onChange(g.markReady))
	_, routeErr := routes.Informer().AddEventHandler(onChange(g.accept))
	knative.Start(p.ctx.Done())
	api.Start(p.ctx.Done())
	core.Start(p.ctx.Done())
	proxy := &httputil.ReverseProxy{Rewrite: g.direct, Transport: &http.Transport{MaxIdleConnsPerHost: 100, IdleConnTimeout: 5 * time.Second}, ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, "gateway: "+err.Error(), http.StatusServiceUnavailable)
	}}
	return errors.Join(ingressErr, routeErr, p.serve(GatewayAddress, proxy))
}

func (p *Plane) serve(address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(p.ctx, "tcp", address)
	if err == nil {
		go func() {
			server := http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
			p.cancel(exitError{server.Serve(listener)})
		}()
	}
	return err
}

func (g *gateway) markReady(ingress *networking.Ingress) {
	if ingress.IsReady() {
		return
	}
	ready, balancer := ingress.DeepCopy(), []networking.LoadBalancerIngressStatus{{DomainInternal: "gateway.knative-serving.svc.cluster.local"}}
	ready.Status.InitializeConditions()
	ready.Status.MarkNetworkConfigured()
	ready.Status.MarkLoadBalancerReady(balancer, balancer)
	ready.Status.ObservedGeneration = ready.Generation
	_, _ = g.knative.NetworkingV1alpha1().Ingresses(ready.Namespace).UpdateStatus(g.ctx, ready, metav1.UpdateOptions{})
}

func (g *gateway) accept(route *gatewayapi.HTTPRoute) {
	accepted := metav1.Condition{Type: "Accepted", Status: metav1.ConditionTrue, Reason: "Accepted", ObservedGeneration: route.Generation, LastTransitionTime: route.CreationTimestamp}
	resolved := accepted
	resolved.Type, resolved.Reason = "ResolvedRefs", "ResolvedRefs"
	for _, rule := range route.Spec.Rules {
		for _, backend := range rule.BackendRefs {
			if _, err := g.services.Services(route.Namespace).Get(string(backend.Name)); err != nil {
				resolved.Status, resolved.Reason = metav1.ConditionFalse, "BackendNotFound"
			}
		}
	}
	conditions, next := []metav1.Condition{accepted, resolved}, route.DeepCopy()
	if len(route.Status.Parents) > 0 && slices.Equal(route.Status.Parents[0].Conditions, conditions) {
		return
	}
	next.Status.Parents = nil
	for _, parent := range route.Spec.ParentRefs {
		next.Status.Parents = append(next.Status.Parents, gatewayapi.RouteParentStatus{ParentRef: parent, ControllerName: "example.com/gateway", Conditions: conditions})
	}
	_, _ = g.api.GatewayV1().HTTPRoutes(next.Namespace).UpdateStatus(g.ctx, next, metav1.UpdateOptions{})
}

// direct sends a request through each layer that has its name. Without a ready endpoint it goes nowhere, and fails.
func (g *gateway) direct(r *httputil.ProxyRequest) {
	host, _, _ := strings.Cut(r.In.Host, ":")
	name, namespace, _ := strings.Cut(host, ".")
	namespace, _, _ = strings.Cut(namespace, ".")
	if route, err := g.routes.HTTPRoutes(namespace).Get(name); err == nil {
		for _, rule := range route.Spec.Rules {
			if strings.HasPrefix(r.In.URL.Path, *rule.Matches[0].Path.Value) {
				name = string(draw(rule.BackendRefs, func(b gatewayapi.HTTPBackendRef) int { return int(*b.Weight) }).Name)
				break
			}
		}
	}
	if ingress, err := g.ingresses.Ingresses(namespace).Get(name); err == nil {
		local := slices.IndexFunc(ingress.Spec.Rules, func(rule networking.IngressRule) bool { return slices.Contains(rule.Hosts, name+"."+namespace) })
		split := draw(ingress.Spec.Rules[max(local, 0)].HTTP.Paths[0].Splits, func(s networking.IngressBackendSplit) int { return s.Percent })
		name = split.ServiceName
		for key, value := range split.AppendHeaders {
			r.Out.Header.Set(key, value)
		}
	}
	r.Out.URL.Scheme, r.Out.URL.Host = "http", ""
	if endpoints, err := g.endpoints.Endpoints(namespace).Get(name); err == nil {
		subset := draw(endpoints.Subsets, func(s corev1.EndpointSubset) int { return len(s.Addresses) })
		if port := slices.IndexFunc(subset.Ports, func(p corev1.EndpointPort) bool { return p.Name == "http" }); len(subset.Addresses) > 0 {
			r.Out.URL.Host = fmt.Sprintf("%s:%d", subset.Addresses[rand.N(len(subset.Addresses))].IP, subset.Ports[max(port, 0)].Port)
		}
	}
}

// draw picks by weight. If nothing has any, it returns the zero value.
func draw[T any](items []T, weight func(T) int) (chosen T) {
	total := 0
	for _, item := range items {
		total += weight(item)
		if weight(item) > 0 && rand.N(total) < weight(item) {
			chosen = item
		}
	}
	return chosen
}

package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/grpchash/grpchash/internal/testkit"
)

// The controllers get a namespace of their own, away from slices that tests write.
const (
	depotCore   = "/api/v1/namespaces/depot"
	depotApps   = "/apis/apps/v1/namespaces/depot"
	depotSlices = "/apis/discovery.k8s.io/v1/namespaces/depot/endpointslices"
)

// A statefulSet is the StatefulSet and Service "cart" under Kubernetes's own
// controllers. No kubelet runs, so its methods report what one would.
type statefulSet struct {
	*cluster
	t *testing.T
}

func (c *cluster) startStatefulSet(t *testing.T) statefulSet {
	testkit.Require(t, "kube-controller-manager", "micromamba install -c conda-forge kubernetes-server")
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.admin.Host, CertificateAuthorityData: c.admin.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: c.admin.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})
	testkit.Must(t, err)
	controllers := testkit.Run(t, "kube-controller-manager", "--kubeconfig", testkit.WriteFile(t, "file", kubeconfig),
		"--controllers", "endpointslice,statefulset", "--leader-elect=false", "--secure-port", "0", "--kube-api-qps", "200")

	c.create(t, "/api/v1/namespaces", "depot")
	c.create(t, depotCore+"/serviceaccounts", "default")
	c.create(t, "/api/v1/nodes", "node")
	c.apply(t, depotCore+"/services/cart", `{"apiVersion":"v1","kind":"Service","metadata":{"name":"cart"},
		"spec":{"clusterIP":"None","selector":{"app":"cart"},"ports":[{"name":"grpc","port":50051}]}}`)
	s := statefulSet{c, t}
	controllers.Await(t, func() error { return s.checkSlices(nil) })
	return s
}

func (s statefulSet) patch(path, patch string) {
	s.t.Helper()
	s.request(s.t, http.MethodPatch, path, "application/merge-patch+json", patch)
}

func (s statefulSet) scale(replicas int) {
	s.t.Helper()
	s.apply(s.t, depotApps+"/statefulsets/cart", fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"name":"cart"},"spec":{
		"replicas":%d,"serviceName":"cart","podManagementPolicy":"Parallel","selector":{"matchLabels":{"app":"cart"}},
		"template":{"metadata":{"labels":{"app":"cart"}},
			"spec":{"nodeName":"node","containers":[{"name":"cart","image":"cart.invalid/cart"}]}}}}`, replicas))
}

// label does what kubectl label does, and waits until the slices show it. An empty status removes the label.
func (s statefulSet) label(status string, pods ...string) {
	s.t.Helper()
	want, patch := map[string]string{}, map[string]*string{}
	for _, pod := range pods {
		key := statusLabelPrefix + pod
		want[key], patch[key] = status, nil
		if status != "" {
			patch[key] = &status
		}
	}
	text, err := json.Marshal(patch)
	testkit.Must(s.t, err)
	s.patch(depotCore+"/services/cart", fmt.Sprintf(`{"metadata":{"labels":%s}}`, text))
	testkit.Eventually(s.t, "the labels on the slices", func() error { return s.checkSlices(want) })
}

func (s statefulSet) checkSlices(labels map[string]string) error {
	var list discoveryv1.EndpointSliceList
	answer := s.request(s.t, http.MethodGet, depotSlices, "", "")
	if err := json.Unmarshal(answer, &list); err != nil || len(list.Items) == 0 {
		return fmt.Errorf("there is no slice in %s", answer)
	}
	for _, slice := range list.Items {
		for key, want := range labels {
			if slice.Labels[key] != want {
				return fmt.Errorf("the labels are %v", slice.Labels)
			}
		}
	}
	return nil
}

func (s statefulSet) awaitPod(name string, terminating bool) {
	s.t.Helper()
	testkit.Eventually(s.t, "the pod "+name, func() error {
		var list corev1.PodList
		testkit.Must(s.t, json.Unmarshal(s.request(s.t, http.MethodGet, depotCore+"/pods?fieldSelector=metadata.name="+name, "", ""), &list))
		if !slices.ContainsFunc(list.Items, func(p corev1.Pod) bool { return (p.DeletionTimestamp != nil) == terminating }) {
			return fmt.Errorf("it is missing, or terminating is not %v", terminating)
		}
		return nil
	})
}

// report gives a pod an address, and says whether it is ready.
func (s statefulSet) report(name, ip string, ready corev1.ConditionStatus) {
	s.t.Helper()
	s.awaitPod(name, false)
	const format = `{"status":{"phase":"Running","podIP":%q,"podIPs":[{"ip":%[1]q}],"conditions":[{"type":"Ready","status":%q}]}}`
	s.patch(depotCore+"/pods/"+name+"/status", fmt.Sprintf(format, ip, ready))
}

// finish removes a pod that the controller has told to stop.
func (s statefulSet) finish(name string) {
	s.t.Helper()
	s.awaitPod(name, true)
	s.request(s.t, http.MethodDelete, depotCore+"/pods/"+name+"?gracePeriodSeconds=0", "application/json", "")
	testkit.Eventually(s.t, name+" leaving the slices", func() error {
		if list := s.request(s.t, http.MethodGet, depotSlices, "", ""); strings.Contains(string(list), strconv.Quote(name)) {
			return fmt.Errorf("they are %s", list)
		}
		return nil
	})
}

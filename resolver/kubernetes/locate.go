package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

// podAccountDir is where Kubernetes mounts a pod's service account.
const podAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// A place is where a kubeconfig or a pod's environment points.
type place struct {
	config    *rest.Config
	context   string // empty in a pod
	namespace string
}

// locate finds the cluster and the default namespace as kubectl does. It uses
// the current context unless given one.
func locate(context, accountDir string) (place, error) {
	pod := locatePod(accountDir)
	p, err := locateKubeconfig(context)
	switch {
	case clientcmd.IsEmptyConfig(err) && pod.config != nil:
		p.config = pod.config
	case clientcmd.IsEmptyConfig(err):
		return place{}, errors.New("found no cluster or credentials: in a pod, mount the service account's token " +
			"(automountServiceAccountToken); elsewhere, set KUBECONFIG to a file with a current context, or use WithConfig")
	case err != nil:
		return place{}, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	p.namespace = cmp.Or(p.namespace, pod.namespace, metav1.NamespaceDefault)
	return p, nil
}

func locateKubeconfig(context string) (place, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil     // they write to the home directory
	rules.WarnIfAllMissing = false // it would be logged at every retry
	file, err := rules.Load()
	if err != nil {
		return place{}, err
	}
	p := place{context: cmp.Or(context, file.CurrentContext)}
	if c := file.Contexts[p.context]; c != nil {
		p.namespace = c.Namespace
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	p.config, err = clientcmd.NewNonInteractiveClientConfig(*file, context, overrides, rules).ClientConfig()
	return p, err
}

// locatePod returns the zero place unless the program runs in a pod that has a
// token. It follows rest.InClusterConfig, whose fixed paths no test can use.
func locatePod(accountDir string) place {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return place{}
	}
	// The kubelet replaces the token, so the client is given the file to read again.
	config := &rest.Config{Host: "https://" + net.JoinHostPort(host, port), BearerTokenFile: filepath.Join(accountDir, "token")}
	if _, err := os.Stat(config.BearerTokenFile); err != nil {
		return place{}
	}
	// Without the cluster's authority, the system's roots apply.
	authority := filepath.Join(accountDir, "ca.crt")
	if _, err := cert.NewPool(authority); err == nil {
		config.CAFile = authority
	}
	namespace, _ := os.ReadFile(filepath.Join(accountDir, "namespace"))
	return place{config: config, namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), strings.TrimSpace(string(namespace)))}
}

// Package dubbotest runs real Apache Dubbo providers and consumers, from the
// Maven project in interop_test/dubbo/peer, and compares their routing with a
// channel's.
package dubbotest

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

// These are set only inside a network namespace: one to run the test, the other
// to see whether the namespace works.
const (
	classPathVariable = "GRPCHASH_DUBBO_CLASS_PATH"
	trialVariable     = "GRPCHASH_DUBBO_TRIAL"
)

// Isolate builds the Maven project in the given directory, and runs body in a
// copy of this process that has no network but a loopback of its own. Dubbo
// refuses to bind or register a loopback address while it can find another.
// t is a top-level test.
func Isolate(t *testing.T, project string, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(trialVariable) != "" {
		testkit.Must(t, testkit.RaiseLoopback())
		return
	}
	if os.Getenv(classPathVariable) != "" {
		testkit.Must(t, testkit.RaiseLoopback())
		body(t)
		return
	}
	if testing.Short() {
		t.Skip("running Dubbo takes minutes")
	}
	pattern := "^" + regexp.QuoteMeta(t.Name()) + "$"
	// Some systems let a process make a namespace, but not bring its loopback up.
	trial := exec.Command(os.Args[0], "-test.run="+pattern)
	trial.Env, trial.SysProcAttr = append(os.Environ(), trialVariable+"=1"), testkit.NewNetwork()
	if trial.SysProcAttr == nil || trial.Run() != nil {
		testkit.Missing(t, "Support for network namespaces", "use Linux, as root or with user namespaces allowed")
	}

	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), classPathVariable+"="+build(t, project))
	if deadline, ok := t.Deadline(); ok {
		cmd.Args = append(cmd.Args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd.SysProcAttr = testkit.NewNetwork()
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	// To Linux the parent is this thread, so it has to outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	testkit.Must(t, cmd.Run())
}

// build compiles a copy of the project, and returns its class path.
func build(t *testing.T, project string) string {
	t.Helper()
	for _, program := range []string{"java", "javac", "mvn"} {
		testkit.Require(t, program, "apt-get install default-jdk-headless maven")
	}
	directory := t.TempDir()
	testkit.Must(t, os.CopyFS(directory, os.DirFS(project)))
	maven := exec.Command("mvn", "--batch-mode", "--quiet", "compile", "dependency:build-classpath")
	maven.Dir = directory
	if output, err := maven.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", project, err, output)
	}
	libraries, err := os.ReadFile(filepath.Join(directory, "target", "classpath"))
	testkit.Must(t, err)
	return filepath.Join(directory, "target", "classes") + ":" + string(libraries)
}

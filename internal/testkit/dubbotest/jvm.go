package dubbotest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A JVM is one Java process, which can run many Dubbo applications.
type JVM struct {
	process  *testkit.Process
	commands *json.Encoder
	replies  *json.Decoder
	killed   bool
	lastID   int
}

// StartJVM runs a process with further options until the test ends. Call it under [Isolate].
func StartJVM(t *testing.T, options ...string) *JVM {
	t.Helper()
	classPath := os.Getenv(classPathVariable)
	if classPath == "" {
		t.Fatal("dubbotest: StartJVM was called outside Isolate")
	}
	home := t.TempDir()
	// Dubbo falls back on the address of the machine's name.
	name, err := os.Hostname()
	testkit.Must(t, err)
	hosts := testkit.WriteFile(t, "hosts", "127.0.0.1 localhost\n127.0.0.1 "+name+"\n")

	cmd := exec.Command("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dfile.encoding=UTF-8", "-Duser.home="+home, "-Djava.io.tmpdir="+home,
		"-Djdk.net.hosts.file="+hosts, "-Djava.net.preferIPv4Stack=true",
		"-Ddubbo.application.qos-enable=false", "-Ddubbo.application.enable-file-cache=false",
		"-Ddubbo.application.logger=slf4j", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.org.apache.dubbo.common.utils.NetUtils=off", // it finds no network
		// Dubbo otherwise waits for seconds before it stops, or heeds the registry.
		"-Ddubbo.service.shutdown.wait=100", "-Ddubbo.application.parameters.delay-notification=0",
		"-cp", classPath)
	cmd.Args = append(append(cmd.Args, options...), "grpchash.live.Peer")
	// JAVA_TOOL_OPTIONS and DUBBO_* would change what is tested.
	cmd.Env = []string{}
	input, err := cmd.StdinPipe() // the process ends when this closes
	testkit.Must(t, err)
	output, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	return &JVM{process: testkit.Start(t, cmd), commands: json.NewEncoder(input), replies: json.NewDecoder(output)}
}

// Kill ends the process as a crash would.
func (j *JVM) Kill() {
	j.killed = true
	j.process.Kill()
}

// Freeze stops the process until thaw is called.
func (j *JVM) Freeze(t *testing.T) (thaw func()) { return j.process.Freeze(t) }

// Log returns all that the process has logged so far.
func (j *JVM) Log() string { return j.process.Output() }

// A command is Peer.Command in the Maven project.
type command struct {
	Application int               `json:"application"`
	Provide     *providerSettings `json:"provide,omitempty"`
	Consume     *ConsumerSettings `json:"consume,omitempty"`
	Call        string            `json:"call,omitempty"`
	Arguments   [][]string        `json:"arguments,omitempty"`
	Stop        bool              `json:"stop,omitempty"`
}

func (j *JVM) run(c command) ([]string, error) {
	var reply struct {
		Answers []string
		Error   string
	}
	if err := j.commands.Encode(c); err != nil {
		return nil, err
	}
	if err := j.replies.Decode(&reply); err != nil {
		return nil, fmt.Errorf("reading the JVM's reply: %w", err)
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Answers, nil
}

// start runs an application until stop is called or the test ends.
func (j *JVM) start(t *testing.T, c command) (id int, stop func()) {
	t.Helper()
	j.lastID++
	c.Application = j.lastID
	_, err := j.run(c)
	testkit.Must(t, err)
	stop = sync.OnceFunc(func() {
		if !j.killed {
			_, err := j.run(command{Application: c.Application, Stop: true})
			testkit.Must(t, err)
		}
	})
	t.Cleanup(stop)
	return c.Application, stop
}

// ProviderSettings configure a provider. What is empty keeps Dubbo's default.
type ProviderSettings struct {
	Registry         string                       `json:"registry"`
	RegisterMode     string                       `json:"registerMode,omitempty"`
	MetadataType     string                       `json:"metadataType,omitempty"`
	Group            string                       `json:"group,omitempty"`
	Version          string                       `json:"version,omitempty"`
	Tag              string                       `json:"tag,omitempty"`
	Token            string                       `json:"token,omitempty"`
	Parameters       map[string]string            `json:"parameters,omitempty"`
	MethodParameters map[string]map[string]string `json:"methodParameters,omitempty"`
	// ExtProtocol makes the port a dubbo one, with tri as a further protocol.
	ExtProtocol bool `json:"extProtocol,omitempty"`
	// DubboPort is a second port, for the dubbo protocol.
	DubboPort int32 `json:"dubboPort,omitempty"`
}

type providerSettings struct {
	ProviderSettings
	Port int32 `json:"port"`
}

// A Provider is a Java provider of [Service].
type Provider struct {
	Addr string
	// Stop shuts the provider down as Dubbo does. That closes the ports of the
	// other providers in its JVM too.
	Stop func()
}

var portsUsed atomic.Int32

// NextPort returns a port that is free in the namespace. All have five digits,
// since ports such as 2088 and 20881 share ring points.
func NextPort() int32 { return 20000 + portsUsed.Add(1) }

// Provide runs a provider until the test ends.
func (j *JVM) Provide(t *testing.T, settings ProviderSettings) Provider {
	t.Helper()
	port := NextPort()
	_, stop := j.start(t, command{Provide: &providerSettings{settings, port}})
	return Provider{Addr: fmt.Sprint("127.0.0.1:", port), Stop: stop}
}

// ProvideMany runs n like providers until the test ends, and returns their addresses.
func (j *JVM) ProvideMany(t *testing.T, n int, settings ProviderSettings) []string {
	t.Helper()
	addresses := make([]string, n)
	for i := range addresses {
		addresses[i] = j.Provide(t, settings).Addr
	}
	return addresses
}

// ConsumerSettings configure a consumer. What is empty keeps Dubbo's default.
type ConsumerSettings struct {
	Registry   string            `json:"registry"`
	Group      string            `json:"group,omitempty"`
	Version    string            `json:"version,omitempty"`
	Tag        string            `json:"tag,omitempty"`
	Protocol   string            `json:"protocol,omitempty"`
	ProvidedBy string            `json:"providedBy,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	// RegistryGroup moves the rules too, unlike a group in the registry's address.
	RegistryGroup string `json:"registryGroup,omitempty"`
}

// Consume runs a consumer with loadbalance=consistenthash until the test ends.
func (j *JVM) Consume(t *testing.T, settings ConsumerSettings) Caller {
	t.Helper()
	id, _ := j.start(t, command{Consume: &settings})
	return func(method Method, calls [][]string) ([]string, error) {
		return j.run(command{Application: id, Call: string(method), Arguments: calls})
	}
}

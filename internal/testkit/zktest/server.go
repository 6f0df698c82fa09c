// Package zktest runs Debian's ZooKeeper on loopback for tests.
package zktest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

const jarDirectory = "/usr/share/java/"

// A Server is one standalone ZooKeeper.
type Server struct {
	// Addr is the plaintext host:port. It stays the same across restarts.
	Addr string
	// TLSAddr is set by [StartTLS].
	TLSAddr string

	dataDirectory string
	config        []string
	process       *testkit.Process
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	s.Restart(t)
	return s
}

// StartTLS runs a server that also has a TLS port. keyAndCertificate is a
// PKCS #8 key followed by its certificate, in PEM.
func StartTLS(t testing.TB, keyAndCertificate []byte) *Server {
	t.Helper()
	s := newServer(t)
	keyStore := testkit.WriteFile(t, "server.pem", keyAndCertificate)
	s.TLSAddr = testkit.FreeAddress(t)
	s.config = append(s.config, listenConfig("secureClientPort", s.TLSAddr),
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"ssl.keyStore.location="+keyStore, "ssl.clientAuth=none")
	s.Restart(t)
	return s
}

// Require ends a test that cannot have a server, as [testkit.Missing] does.
func Require(t testing.TB) {
	t.Helper()
	_, noJava := exec.LookPath("java")
	if _, noJar := os.Stat(jarDirectory + "zookeeper.jar"); noJava != nil || noJar != nil {
		testkit.Missing(t, "ZooKeeper", "apt-get install zookeeper")
	}
}

func newServer(t testing.TB) *Server {
	t.Helper()
	Require(t)
	s := &Server{Addr: testkit.FreeAddress(t), dataDirectory: filepath.Join(t.TempDir(), "data")}
	s.config = []string{
		listenConfig("clientPort", s.Addr), "admin.enableServer=false", "dataDir=" + s.dataDirectory,
		"tickTime=100", "minSessionTimeout=1000", "maxSessionTimeout=60000",
		"maxClientCnxns=0", "forceSync=no", "preAllocSize=64", "4lw.commands.whitelist=srvr,mntr",
	}
	return s
}

// Restart stops the server if it is running, starts it with the data that it
// had, and waits until it serves. It then runs until t ends.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop()
	s.launch(t)
	testkit.Eventually(t, "starting ZooKeeper", func() error {
		select {
		case <-s.process.Exited: // its port may briefly have been another connection's local end
			s.launch(t)
		default:
		}
		answer, err := s.command("srvr")
		if err == nil && strings.Contains(answer, "Mode: standalone") {
			return nil
		}
		return errors.Join(err, fmt.Errorf("it answered %q", answer))
	})
}

// Stop kills the server, as a crash would.
func (s *Server) Stop() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Wipe stops the server and deletes its data.
func (s *Server) Wipe(t testing.TB) {
	t.Helper()
	s.Stop()
	testkit.Must(t, os.RemoveAll(s.dataDirectory))
}

func (s *Server) launch(t testing.TB) {
	t.Helper()
	configFile := testkit.WriteFile(t, "zoo.cfg", strings.Join(s.config, "\n"))
	classPath := strings.Join([]string{"zookeeper.jar", "netty-codec.jar", "netty-resolver.jar", "slf4j-simple.jar"}, ":"+jarDirectory)
	// With the user's environment, JAVA_TOOL_OPTIONS could open a debugging or JMX port.
	s.process = testkit.Run(t, "java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", jarDirectory+classPath, "org.apache.zookeeper.server.ZooKeeperServerMain", configFile)
}

// Stat returns one of the server's own figures, such as "zk_watch_count".
func (s *Server) Stat(t testing.TB, name string) int {
	t.Helper()
	var value int
	testkit.Eventually(t, "reading "+name, func() error {
		answer, err := s.command("mntr")
		if err == nil {
			_, rest, _ := strings.Cut(answer, "\n"+name+"\t")
			_, err = fmt.Sscan(rest, &value)
		}
		return err
	})
	return value
}

// command sends one of ZooKeeper's four-letter commands.
func (s *Server) command(word string) (string, error) {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	// A server that is starting can accept a connection and never answer it.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := conn.Write([]byte(word)); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

func listenConfig(key, address string) string {
	host, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf("%s=%s\n%sAddress=%s", key, port, key, host)
}

package watchdog

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/internal/testkit"
)

// sleepMethod takes a number of milliseconds as a StringValue, and answers after that long.
const sleepMethod = "/test.Sleeper/Sleep"

// threads is the size of each program's pool.
const threads = 2

// A program is another implementation of HTTP/2, which serves sleepMethod and health checks.
type program struct {
	*testkit.Process
	address string
}

// start runs the command that is made for a free port, and waits until it listens there.
func start(t *testing.T, commandFor func(port string) []string) program {
	t.Helper()
	address := testkit.FreeAddress(t)
	_, port, err := net.SplitHostPort(address)
	testkit.Must(t, err)
	command := commandFor(port)
	// Python finds its virtual environment by the path that it was started with.
	path, err := exec.LookPath(command[0])
	testkit.Must(t, err)
	process := testkit.Run(t, path, command[1:]...)
	process.Await(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return program{process, address}
}

func startGrpcio(t *testing.T) program { return startGrpcioWith(t, fmt.Sprint(threads)) }

// startGrpcioWith takes the arguments of server.py that follow its port.
func startGrpcioWith(t *testing.T, arguments ...string) program {
	if exec.Command("python3", "-c", "import grpc").Run() != nil {
		testkit.Missing(t, "Python's grpcio", "pip install grpcio==1.86.1, for the python3 on PATH")
	}
	return start(t, func(port string) []string {
		return append([]string{"python3", "testdata/server.py", port}, arguments...)
	})
}

func startGrpcJava(t *testing.T) program {
	libraries := os.Getenv("GRPCHASH_GRPC_JAVA")
	if libraries == "" {
		testkit.Missing(t, "grpc-java", "run mvn -f interop_test/watchdog/testdata/pom.xml dependency:copy-dependencies "+
			"-DoutputDirectory=DIRECTORY, and set GRPCHASH_GRPC_JAVA to that directory")
	}
	testkit.Require(t, "javac", "apt-get install default-jdk-headless")
	return start(t, func(port string) []string {
		return []string{
			"java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
			"-cp", filepath.Join(libraries, "*"), "testdata/Server.java", port, fmt.Sprint(threads),
		}
	})
}

// nginxConfig keeps nginx to one process, which a test can stop, and its files to one directory.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path temp;
	fastcgi_temp_path temp;
	proxy_temp_path temp;
	scgi_temp_path temp;
	uwsgi_temp_path temp;
	server {
		listen 127.0.0.1:%s http2;
		location / { grpc_pass grpc://%s; }
	}
}`

func startNginxBefore(t *testing.T, server string) program {
	testkit.Require(t, "nginx", "apt-get install nginx")
	return start(t, func(port string) []string {
		config := testkit.WriteFile(t, "nginx.conf", fmt.Sprintf(nginxConfig, port, server))
		return []string{"nginx", "-p", filepath.Dir(config), "-c", config, "-e", "stderr"}
	})
}

// startGoServer returns the address of a server in this process.
func startGoServer(t *testing.T) string {
	return testkit.StartServer(t, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request wrapperspb.StringValue
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		milliseconds, err := strconv.Atoi(request.GetValue())
		if err != nil {
			return err
		}
		work, cancel := context.WithTimeout(stream.Context(), time.Duration(milliseconds)*time.Millisecond)
		defer cancel()
		<-work.Done()
		return stream.SendMsg(&request)
	})).Addr
}

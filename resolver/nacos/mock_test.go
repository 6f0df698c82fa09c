package nacos

import (
	"context"
	"crypto/md5"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nacospb "github.com/nacos-group/nacos-sdk-go/v2/api/grpc"
	"github.com/nacos-group/nacos-sdk-go/v2/model"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	v1Login = "/nacos/v1/auth/users/login"
	v3Login = "/nacos/v3/auth/user/login"
)

// A mock is a Nacos server for what rnacos cannot show. It answers as the request
// handlers in the source of Nacos 2.5.1 and 3.0.3 do, for one namespace and group.
type mock struct {
	t     *testing.T
	addr  string
	roots *x509.CertPool // if it uses TLS

	mu sync.Mutex // guards the fields below
	mockBehaviour
	services    map[string][]model.Instance
	configs     map[configName]string
	connections map[string]*mockConnection // by the client's address
	token       string                     // the one that is valid
	// events has the kind of each request and acknowledgement, and the path of each sign-in.
	events []string
}

// mockBehaviour is what a test can change. The zero value is a healthy server that checks no users.
type mockBehaviour struct {
	needsLogin bool
	// loginStatus is the HTTP status for a path, in place of a token.
	loginStatus map[string]int
	clockOffset time.Duration
	// refuse returns an error code for a request, or 0.
	refuse func(mockRequest) int
	// invalid, if set, is text that no name in a request may contain.
	invalid string
	// beforeAnswer runs, with the mock locked, once an answer is made and before it is sent.
	beforeAnswer func(mockRequest)
	losePushes   bool
}

type mockConnection struct {
	stream     nacospb.BiRequestStream_RequestBiStreamServer
	subscribed map[string]bool
	listening  map[configName]bool
}

type mockRequest struct {
	kind                       string
	ServiceName, Group, DataID string
	Listen                     bool
	ConfigListenContexts       []model.ConfigListenContext
}

func (r mockRequest) isConfig() bool { return strings.HasPrefix(r.kind, "Config") }

// A mockMessage is the body of an answer, or of a request of the server's.
type mockMessage struct {
	ResultCode     int                   `json:"resultCode,omitempty"`
	ErrorCode      int                   `json:"errorCode,omitempty"`
	Message        string                `json:"message,omitempty"`
	RequestID      string                `json:"requestId,omitempty"`
	ServiceInfo    *model.Service        `json:"serviceInfo,omitempty"`
	Content        string                `json:"content,omitempty"`
	MD5            string                `json:"md5,omitempty"`
	ChangedConfigs []model.ConfigContext `json:"changedConfigs,omitempty"`
	Group          string                `json:"group,omitempty"`
	DataID         string                `json:"dataId,omitempty"`
	ServerIP       string                `json:"serverIp,omitempty"`
	ServerPort     string                `json:"serverPort,omitempty"`
}

func (m mockMessage) payload(kind string) *nacospb.Payload {
	body, _ := json.Marshal(m)
	return &nacospb.Payload{Metadata: &nacospb.Metadata{Type: kind}, Body: &anypb.Any{Value: body}}
}

func startMock(t *testing.T) *mock { return startMockWith(t, false) }

func startMockWith(t *testing.T, useTLS bool) *mock {
	t.Helper()
	port := freePorts(t)
	m := &mock{
		t:           t,
		addr:        fmt.Sprint("127.0.0.1:", port),
		services:    make(map[string][]model.Instance),
		configs:     make(map[configName]string),
		connections: make(map[string]*mockConnection),
	}
	web := &httptest.Server{
		Listener: testkit.Listen(t, m.addr),
		Config:   &http.Server{Handler: http.HandlerFunc(m.signIn), ErrorLog: log.New(io.Discard, "", 0)},
	}
	var options []grpc.ServerOption
	if useTLS {
		web.EnableHTTP2 = true
		web.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		web.StartTLS()
		m.roots = x509.NewCertPool()
		m.roots.AddCert(web.Certificate())
		options = append(options, grpc.Creds(credentials.NewTLS(web.TLS)))
	} else {
		web.Start()
	}
	t.Cleanup(web.Close)

	rpc := grpc.NewServer(options...)
	nacospb.RegisterRequestServer(rpc, m)
	nacospb.RegisterBiRequestStreamServer(rpc, m)
	listener := testkit.Listen(t, fmt.Sprint("127.0.0.1:", port+1000))
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	return m
}

func (m *mock) signIn(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = append(m.events, r.URL.Path)
	switch {
	case m.loginStatus[r.URL.Path] != 0:
		w.WriteHeader(m.loginStatus[r.URL.Path])
	case r.URL.Path != v1Login && r.URL.Path != v3Login:
		w.WriteHeader(http.StatusNotFound)
	case r.PostFormValue("username") != "admin" || r.PostFormValue("password") != password:
		w.WriteHeader(http.StatusForbidden)
	default:
		if m.token == "" {
			m.token = fmt.Sprint("token-", len(m.events))
		}
		fmt.Fprintf(w, `{"accessToken":%q,"tokenTtl":18000}`, m.token)
	}
}

func clientAddress(ctx context.Context) string {
	p, _ := peer.FromContext(ctx)
	return p.Addr.String()
}

func (m *mock) RequestBiStream(stream nacospb.BiRequestStream_RequestBiStreamServer) error {
	client := clientAddress(stream.Context())
	defer m.change(func() { delete(m.connections, client) })
	for {
		payload, err := stream.Recv()
		if err != nil {
			return nil
		}
		var body mockMessage
		_ = json.Unmarshal(payload.GetBody().GetValue(), &body)
		m.change(func() {
			kind := payload.GetMetadata().GetType()
			if kind == "ConnectionSetupRequest" {
				m.connections[client] = &mockConnection{stream, make(map[string]bool), make(map[configName]bool)}
			} else if body.ResultCode != 200 || body.RequestID != mockRequestID {
				m.t.Errorf("%s is %+v, want success and the request's ID", kind, body)
			}
			m.events = append(m.events, kind)
		})
	}
}

func (m *mock) Request(ctx context.Context, payload *nacospb.Payload) (*nacospb.Payload, error) {
	request := mockRequest{kind: payload.GetMetadata().GetType()}
	if err := json.Unmarshal(payload.GetBody().GetValue(), &request); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	connection, token := m.connections[clientAddress(ctx)], payload.GetMetadata().GetHeaders()["accessToken"]
	secured := request.isConfig() || request.kind == "SubscribeServiceRequest"
	var answer mockMessage
	switch {
	case request.kind == "ServerCheckRequest":
	case connection == nil:
		return mockMessage{ResultCode: 500, ErrorCode: 301}.payload("ErrorResponse"), nil
	case secured && m.needsLogin && (token == "" || token != m.token):
		answer.ErrorCode = 403
	case m.invalid != "" && strings.Contains(request.ServiceName+" "+request.Group+" "+request.DataID, m.invalid):
		answer.ErrorCode, answer.Message = 400, "Param check invalid:Param 'name' is illegal"
	case secured && m.refuse != nil:
		answer.ErrorCode = m.refuse(request)
	}
	m.events = append(m.events, request.kind)
	if answer.ErrorCode == 0 {
		answer = m.answerLocked(connection, request)
	}
	answer.ResultCode = 200
	if answer.ErrorCode != 0 {
		answer.ResultCode = 500
	}
	if m.beforeAnswer != nil {
		m.beforeAnswer(request)
	}
	return answer.payload(strings.TrimSuffix(request.kind, "Request") + "Response"), nil
}

func (m *mock) answerLocked(c *mockConnection, request mockRequest) (answer mockMessage) {
	switch request.kind {
	case "SubscribeServiceRequest":
		c.subscribed[request.ServiceName] = true
		answer.ServiceInfo = m.serviceLocked(request.ServiceName)
	case "ConfigQueryRequest":
		name := configName{request.Group, request.DataID}
		answer.Content, answer.MD5 = m.configs[name], m.md5Locked(name)
		if answer.Content == "" {
			answer.ErrorCode = 300
		}
	case "ConfigBatchListenRequest":
		for _, item := range request.ConfigListenContexts {
			name := configName{item.Group, item.DataId}
			c.listening[name] = request.Listen
			if request.Listen && item.Md5 != m.md5Locked(name) {
				answer.ChangedConfigs = append(answer.ChangedConfigs, model.ConfigContext{Group: item.Group, DataId: item.DataId})
			}
		}
	}
	return answer
}

func (m *mock) md5Locked(name configName) string {
	if m.configs[name] == "" {
		return ""
	}
	return fmt.Sprintf("%x", md5.Sum([]byte(m.configs[name])))
}

// serviceLocked stamps a list as it is sent, as Nacos's ServiceUtil does.
func (m *mock) serviceLocked(name string) *model.Service {
	return &model.Service{Name: name, Hosts: m.services[name], LastRefTime: uint64(time.Now().Add(m.clockOffset).UnixMilli())}
}

const mockRequestID = "7"

func (c *mockConnection) send(kind string, request mockMessage) {
	request.RequestID = mockRequestID
	_ = c.stream.Send(request.payload(kind)) // the client may have gone
}

// change runs f with the mock locked.
func (m *mock) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// instances returns healthy instances that have the same metadata.
func instances(metadata map[string]string, addresses ...string) []model.Instance {
	var list []model.Instance
	for _, address := range addresses {
		at := netip.MustParseAddrPort(address)
		list = append(list, model.Instance{
			Ip: at.Addr().String(), Port: uint64(at.Port()), Weight: 1, Healthy: true, Enable: true, Metadata: metadata,
		})
	}
	return list
}

// set replaces a service's instances, and pushes them.
func (m *mock) set(name string, list []model.Instance) { m.change(func() { m.setLocked(name, list) }) }

func (m *mock) setLocked(name string, list []model.Instance) {
	m.services[name] = slices.Clone(list)
	for _, c := range m.connections {
		if c.subscribed[name] && !m.losePushes {
			c.send("NotifySubscriberRequest", mockMessage{ServiceInfo: m.serviceLocked(name)})
		}
	}
}

// putConfig deletes a config if content is empty.
func (m *mock) putConfig(group, dataID, content string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := configName{group, dataID}
	m.configs[name] = content
	for _, c := range m.connections {
		if c.listening[name] && !m.losePushes {
			c.send("ConfigChangeNotifyRequest", mockMessage{Group: group, DataID: dataID})
		}
	}
}

func (m *mock) broadcastLocked(kind string, request mockMessage) {
	for _, c := range m.connections {
		c.send(kind, request)
	}
}

func (m *mock) count(event string) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.events {
		if e == event {
			n++
		}
	}
	return n
}

func (m *mock) expectCount(event string, want int) {
	m.t.Helper()
	if got := m.count(event); got != want {
		m.t.Errorf("the server saw %s %d times, want %d", event, got, want)
	}
}

func (m *mock) awaitCount(event string, least int) {
	m.t.Helper()
	testkit.Eventually(m.t, "waiting for "+event, func() error {
		if got := m.count(event); got < least {
			return fmt.Errorf("the server saw %d, want %d", got, least)
		}
		return nil
	})
}

// awaitReadings waits until a client that checks often has read everything a few more times.
func (m *mock) awaitReadings() {
	m.t.Helper()
	m.awaitCount("HealthCheckRequest", m.count("HealthCheckRequest")+3)
}

func (m *mock) dial(service string, options ...Option) client {
	m.t.Helper()
	return dial(m.t, "nacos://"+m.addr+"/"+service, options...)
}

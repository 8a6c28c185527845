package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/go-chi/httprate"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/contrib/grpclimit"
	"github.com/limiter/limiter/contrib/otellimit"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/local"
)

// These rows call handlers and interceptors directly, because a connection's own
// time would hide what they add.
func adapterRows() []*row {
	const roomy = "1_000_000_000/h"
	chi := handler("httprate", func(r *run) middleware {
		return httprate.LimitBy(int(r.rules[0].Limit), r.rules[0].Window, func(req *http.Request) (string, error) {
			host, _, err := net.SplitHostPort(req.RemoteAddr)
			return httprate.CanonicalizeIP(host), err
		})
	})
	ululeHTTP := handler("ulule", func(r *run) middleware {
		return stdlib.NewMiddleware(ulule.New(memory.NewStore(), ululeRate(r))).Handler
	})
	ourHTTP := func(opts ...httplimit.Option) side {
		return handler(us, func(r *run) middleware { return httplimit.Middleware(inMemory()(r), opts...) })
	}
	bareHTTP := handler("bare", func(*run) middleware { return func(h http.Handler) http.Handler { return h } })
	ourTransport := transport(us, func(r *run) http.RoundTripper { return httplimit.Transport(inMemory()(r), answerer{}) })
	bareTransport := transport("bare", func(*run) http.RoundTripper { return answerer{} })
	unobserved := localTry.named("bare")

	rows := []*row{
		{name: "http-middleware", work: "Middleware with the peers' three headers", policy: hourly + " fixed", keys: 10_000, key: address,
			sides: []side{ourHTTP(httplimit.WithHeaders(httplimit.XRateLimit)), chi, ululeHTTP}, floor: []side{requestAndHeaders, requestAndCount}, bare: &bareHTTP,
			goals: []goal{lower(added, chi, 1.5), lower(added, ululeHTTP, 2)}, headline: "HTTP middleware"},
		{name: "http-middleware-default", work: "Middleware with its default five headers", policy: hourly, keys: 10_000, key: address,
			sides: []side{ourHTTP(), chi, ululeHTTP}, bare: &bareHTTP, goals: []goal{lower(added, chi, 1)}},
		{name: "http-middleware-refund", work: "Middleware that watches the status, for WithRefundIf", policy: hourly, keys: 10_000, key: address,
			sides: []side{ourHTTP(httplimit.WithRefundIf(func(status int) bool { return status >= 500 }))}, bare: &bareHTTP},
		{name: "http-transport", work: "Transport", policy: roomy, sides: []side{ourTransport}, bare: &bareTransport},
		{name: "http-transport-slots", work: "Transport", policy: "8 concurrent", sides: []side{ourTransport}, bare: &bareTransport},
		{name: "otel", work: "A decision with the OpenTelemetry SDK observing", policy: hourly, keys: 10_000,
			sides: []side{ours(observed, try)}, bare: &unobserved},
	}
	for _, rpc := range []struct {
		name, work string
		open       func(*run, limiter.Managed) call
	}{
		{"grpc-server", "Unary server interceptor", unaryServer},
		{"grpc-server-stream", "Stream server interceptor", streamServer},
		{"grpc-client", "Unary client interceptor", unaryClient},
		{"grpc-client-stream", "Stream client interceptor", streamClient},
	} {
		// With no interceptor there is no work, so the whole time is added.
		rows = append(rows, &row{name: rpc.name, work: rpc.work, policy: roomy,
			sides: []side{{us, func(r *run) call { return rpc.open(r, inMemory()(r)) }}}})
	}
	for _, r := range rows {
		r.stride, r.by = nsStride, added
	}
	return rows
}

func address(i int) string { return fmt.Sprintf("10.%d.%d.%d:50000", i>>16, i>>8&255, i&255) }

type middleware = func(http.Handler) http.Handler

// response is a ResponseWriter that can be used again.
type response struct {
	header http.Header
	code   int
}

func (w *response) Header() http.Header         { return w.header }
func (w *response) WriteHeader(code int)        { w.code = code }
func (w *response) Write(b []byte) (int, error) { return len(b), nil }

// handler serves one caller, whose keys are client addresses.
func handler(name string, wrap func(*run) middleware) side {
	return side{name, func(r *run) call {
		h := wrap(r)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
		live, cancel := context.WithCancel(ctx) // as a server's requests have
		r.after(cancel)
		w, req := &response{header: http.Header{}}, httptest.NewRequestWithContext(live, http.MethodGet, "/", nil)
		return func(_ *caller, key string) error {
			clear(w.header)
			w.code, req.RemoteAddr = 0, key
			h.ServeHTTP(w, req)
			return verdict(w.code == http.StatusNoContent)
		}
	}}
}

// answerer is a RoundTripper that answers at once.
type answerer struct{}

type body struct{ strings.Reader }

func (*body) Close() error { return nil }

func (answerer) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: new(body), Request: req}, nil
}

func transport(name string, open func(*run) http.RoundTripper) side {
	return side{name, func(r *run) call {
		t, req := open(r), must(http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1/", nil))
		return func(*caller, string) error {
			resp, err := t.RoundTrip(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
	}}
}

func observed(r *run) limiter.Managed {
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	r.after(func() { check(provider.Shutdown(ctx)) })
	return inMemory(local.WithObserver(must(otellimit.Observer("api", otellimit.WithMeterProvider(provider)))))(r)
}

const method = "/bench.Service/Method"

var fromPeer = peer.NewContext(ctx, &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 50000}})

func unaryServer(_ *run, l limiter.Managed) call {
	intercept, info := grpclimit.UnaryServerInterceptor(l), &grpc.UnaryServerInfo{FullMethod: method}
	return func(*caller, string) error {
		_, err := intercept(fromPeer, nil, info, func(_ context.Context, req any) (any, error) { return req, nil })
		return err
	}
}

type serverStream struct{ grpc.ServerStream }

func (*serverStream) Context() context.Context { return fromPeer }

func streamServer(_ *run, l limiter.Managed) call {
	intercept, stream, info := grpclimit.StreamServerInterceptor(l), new(serverStream), &grpc.StreamServerInfo{FullMethod: method}
	return func(*caller, string) error {
		return intercept(nil, stream, info, func(any, grpc.ServerStream) error { return nil })
	}
}

// idleConn has a target for the default key, and never dials it.
func idleConn(r *run) *grpc.ClientConn {
	conn := must(grpc.NewClient("127.0.0.1:0", grpc.WithTransportCredentials(insecure.NewCredentials())))
	r.closes(conn)
	return conn
}

func unaryClient(r *run, l limiter.Managed) call {
	intercept, conn := grpclimit.UnaryClientInterceptor(l), idleConn(r)
	invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	return func(c *caller, _ string) error { return intercept(c.ctx, method, nil, nil, conn, invoke) }
}

func streamClient(r *run, l limiter.Managed) call {
	intercept, conn, desc := grpclimit.StreamClientInterceptor(l), idleConn(r), new(grpc.StreamDesc)
	finishAtOnce := func(_ context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		for _, opt := range opts {
			if finish, ok := opt.(grpc.OnFinishCallOption); ok {
				finish.OnFinish(nil)
			}
		}
		return struct{ grpc.ClientStream }{}, nil
	}
	return func(c *caller, _ string) error {
		_, err := intercept(c.ctx, desc, conn, method, finishAtOnce)
		return err
	}
}

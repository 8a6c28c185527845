package limitertest

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// poolSize is large so that no call waits for a connection. For that wait
// go-redis takes a timer from a process-wide pool, and a timer that moves from
// one synctest bubble to another is a fatal error.
const poolSize = 1 << 12

// Redis returns a client of a new, empty miniredis whose clock and expiry follow
// [time.Now]. It opens no socket, so it works both in real time and inside a
// [testing/synctest] bubble, where it must be called with the bubble's t.
//
// Several limiters may share the client. Client and server end with the test.
func Redis(t testing.TB) *redis.Client {
	t.Helper()
	client, _ := Miniredis(t)
	return client
}

// Miniredis is [Redis] for a test that also needs the server: to look at its
// keys, to count its commands or to make it fail. Once the server is closed, the
// client's connections are refused.
func Miniredis(t testing.TB) (*redis.Client, *miniredis.Miniredis) {
	t.Helper()
	server := miniredis.NewMiniRedis()
	server.ClockTTL(true)
	first, err := server.Dial() // starts the server, with no listener
	if err != nil {
		t.Fatalf("starting miniredis: %v", err)
	}
	first.Close()
	t.Cleanup(server.Close)

	client := redis.NewClient(&redis.Options{
		Addr:             "127.0.0.1:0", // never dialled, but a host name would be looked up
		Dialer:           func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, server) },
		PoolSize:         poolSize,
		PipelinePoolSize: poolSize,
		ConnMaxIdleTime:  -1, // or every long sleep in fake time would cost a new connection
		// miniredis sends none, and their queue grows with the pool.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	t.Cleanup(func() { client.Close() })
	return client, server
}

func dial(ctx context.Context, m *miniredis.Miniredis) (net.Conn, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Holding the lock orders this with Close, which m.Dial would undo.
	m.Lock()
	defer m.Unlock()
	server := m.Server()
	if server == nil {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: errors.New("connection refused: miniredis is closed")}
	}
	near, far := bufferedPipe()
	server.ServeConn(far)
	return near, nil
}

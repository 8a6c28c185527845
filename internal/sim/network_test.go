package sim

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// weather is how a link treats what is sent over it.
type weather struct {
	latency time.Duration // each way
	refused bool          // connections are dropped, and new ones refused
	stalled chan struct{} // if set, nothing is delivered until it is closed

	// The chance of each, for requests and for replies.
	late, lost, reset [2]float64
}

const (
	requests = iota
	replies
)

// link is the network between one replica and the server.
type link struct {
	server *server

	mu      sync.Mutex
	random  *rand.Rand
	weather weather
	conns   map[*conn]struct{}
}

// conn is one connection: the link holds an end towards the client and one towards the server.
type conn struct {
	ends       [2]net.Conn
	silent     atomic.Bool // it stays open, and delivers nothing
	subscribed atomic.Bool
	closed     chan struct{}
	once       sync.Once
}

func (c *conn) close() {
	c.once.Do(func() {
		close(c.closed)
		c.ends[requests].Close()
		c.ends[replies].Close()
	})
}

func (l *link) change(edit func(*weather)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.weather)
}

func (l *link) each(do func(*conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		do(c)
	}
}

func (l *link) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.weather.refused || l.server.down.Load() {
		return nil, &net.OpError{Op: "dial", Net: "sim", Err: errors.New("connection refused")}
	}
	near, fromClient := net.Pipe()
	far, fromServer := net.Pipe()
	c := &conn{ends: [2]net.Conn{fromClient, fromServer}, closed: make(chan struct{})}
	l.conns[c] = struct{}{}
	l.server.Server().ServeConn(far)
	l.carry(c, requests)
	l.carry(c, replies)
	return near, nil
}

type packet struct {
	data []byte
	due  time.Time
}

// carry moves data one way. What was sent before the sender hung up still arrives.
func (l *link) carry(c *conn, way int) {
	packets := make(chan packet, 256)
	go func() {
		defer close(packets)
		buf := make([]byte, 4<<10)
		for {
			n, err := c.ends[way].Read(buf)
			if err != nil {
				return
			}
			if bytes.Contains(buf[:n], []byte("$9\r\nsubscribe\r\n")) {
				c.subscribed.Store(true)
			}
			delay := l.fate(c, way)
			if !c.silent.Load() {
				packets <- packet{bytes.Clone(buf[:n]), time.Now().Add(delay)}
			}
		}
	}()
	go func() {
		defer c.close()
		for p := range packets {
			if l.await(c, p.due) {
				_, _ = c.ends[1-way].Write(p.data) // what is sent to a closed peer is lost
			}
		}
	}()
}

// fate draws what happens to a packet, and returns its delay.
func (l *link) fate(c *conn, way int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch w, draw := l.weather, l.random.Float64(); {
	case draw < w.late[way]:
		return w.latency + between(l.random, timeout/2, 6*timeout)
	case draw < w.lost[way]:
		c.silent.Store(true)
	case draw < w.reset[way]:
		c.silent.Store(true)
		c.close()
	}
	return l.weather.latency
}

// await waits until a packet is due, and reports whether its connection is still open.
func (l *link) await(c *conn, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-c.closed:
			return false
		}
	}
	l.mu.Lock()
	stalled := l.weather.stalled
	l.mu.Unlock()
	if stalled != nil {
		select {
		case <-stalled:
		case <-c.closed:
			return false
		}
	}
	return true
}

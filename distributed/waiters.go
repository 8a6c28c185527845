package distributed

import (
	"container/list"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// resubscribePause is the wait after the subscription fails.
const resubscribePause = 500 * time.Millisecond

// waiters is this replica's callers in Acquire. It keeps them in order by key so
// that one per key polls, and so that they keep their turn in an outage.
type waiters struct {
	count      atomic.Int64
	subscribed atomic.Bool
	listening  sync.Once

	mu      sync.RWMutex
	byID    map[string]*waiter
	byKey   map[string]*list.List // of *waiter
	unheard map[*waiter]struct{}  // their last look did not reach Redis, so they may not be in its line
}

func waiterOf(e *list.Element) *waiter { return e.Value.(*waiter) }

// enter puts w last, unless there are most on its key already.
func (ws *waiters) enter(w *waiter, most int) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byID == nil {
		ws.byID, ws.byKey, ws.unheard = map[string]*waiter{}, map[string]*list.List{}, map[*waiter]struct{}{}
	}
	line := ws.byKey[w.key]
	if line == nil {
		line = list.New()
	}
	if line.Len() >= most {
		return false
	}
	ws.byKey[w.key], ws.byID[w.id], w.place = line, w, line.PushBack(w)
	ws.count.Add(1)
	return true
}

// number gives w its ticket. Calls that set out together can reach Redis in either
// order, and Redis's is the one that counts.
func (ws *waiters) number(w *waiter, ticket int64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.ticket = ticket
	line := ws.byKey[w.key]
	for e := w.place.Prev(); e != nil && (waiterOf(e).ticket == 0 || waiterOf(e).ticket > ticket); e = w.place.Prev() {
		line.MoveBefore(w.place, e)
	}
	for e := w.place.Next(); e != nil && waiterOf(e).ticket != 0 && waiterOf(e).ticket < ticket; e = w.place.Next() {
		line.MoveAfter(w.place, e)
	}
}

// exit removes w. If relay is set and w was first, the next looks.
func (ws *waiters) exit(w *waiter, relay bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	line := ws.byKey[w.key]
	first := line.Front() == w.place
	line.Remove(w.place)
	delete(ws.byID, w.id)
	delete(ws.unheard, w)
	ws.count.Add(-1)
	if line.Len() == 0 {
		delete(ws.byKey, w.key)
	} else if relay && first {
		signal(waiterOf(line.Front()).wake)
	}
}

func (ws *waiters) knows(id string) bool {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	return ws.byID[id] != nil
}

func (ws *waiters) has(key string) bool { return ws.ahead(key, nil) }

// ahead reports whether a caller of this replica waits on key before w, which is
// nil for a newcomer.
func (ws *waiters) ahead(key string, w *waiter) bool {
	if ws.count.Load() == 0 {
		return false
	}
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	line := ws.byKey[key]
	return line != nil && waiterOf(line.Front()) != w
}

func (ws *waiters) wakeNext(w *waiter) {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	if next := w.place.Next(); next != nil {
		signal(waiterOf(next).wake)
	}
}

// tell wakes the waiters that news names. Its items have spaces between, and each is
// an id, or for an heir that was given its slots "id=used=epoch".
func (ws *waiters) tell(news string) {
	if news == "" {
		return
	}
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	for item := range strings.FieldsSeq(news) {
		id, gift, given := strings.Cut(item, "=")
		if w := ws.byID[id]; w != nil {
			if given {
				w.heir.gift.Store(new(gift))
			}
			signal(w.wake)
		}
	}
}

func (ws *waiters) wakeHeads() {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	for _, line := range ws.byKey {
		signal(waiterOf(line.Front()).wake)
	}
}

// poll wakes the first waiter of each key, and the first that Redis may not know. The
// rest of those follow one by one, so that they come to stand in their order.
func (ws *waiters) poll() {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	for _, line := range ws.byKey {
		signal(waiterOf(line.Front()).wake)
		ws.wakeUnheardLocked(line.Front())
	}
}

func (ws *waiters) wakeUnheardLocked(from *list.Element) {
	for e := from; e != nil && len(ws.unheard) > 0; e = e.Next() {
		if _, ok := ws.unheard[waiterOf(e)]; ok {
			signal(waiterOf(e).wake)
			return
		}
	}
}

// noteHeard has the next waiter that Redis may not know look, now that it knows w.
func (ws *waiters) noteHeard(w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if _, ok := ws.unheard[w]; ok {
		delete(ws.unheard, w)
		ws.wakeUnheardLocked(w.place.Next())
	}
}

func (ws *waiters) noteUnheard(w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.unheard[w] = struct{}{}
}

func (ws *waiters) wakeAll() {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	for _, w := range ws.byID {
		signal(w.wake)
	}
}

// listen subscribes, once, to the channel on which Redis names the waiters to
// wake. An empty message says that the fleet has changed.
func (l *Limiter) listen() {
	ws := &l.waiters
	ws.listening.Do(func() {
		l.workers.Go(func() {
			sub := l.template.Client.Subscribe(l.life, l.keys.Channel(l.replica))
			defer sub.Close()
			context.AfterFunc(l.life, func() { _ = sub.Close() }) // the only way to interrupt Receive
			for l.life.Err() == nil {
				received, err := sub.Receive(l.life)
				ws.subscribed.Store(err == nil)
				if message, ok := received.(*redis.Message); ok && message.Payload != "" {
					ws.tell(message.Payload)
				} else if err != nil {
					sleep(l.life, resubscribePause, nil)
				} else { // news of the fleet, or a new subscription that may have missed some
					ws.wakeHeads()
					signal(l.fleet.kick)
				}
			}
		})
	})
}

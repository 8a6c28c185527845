package distributed

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/limiter/limiter/internal/algo"
)

// heir is what a waiter needs to be given its slots by the script that frees them, as
// quick_slots.lua does. The news of that may be late or lost, so wherever there is doubt the
// waiter looks, and Redis decides afresh.
type heir struct {
	gift atomic.Pointer[string] // "used=epoch", once the news has come

	shape      string // in its label, or "" if it is not an heir
	unanswered int    // looks
	displaced  bool   // a look found it out of line, so any news may be of slots that are gone
	asked      int64  // the time of the last look
	losses     int64  // of data, noticed by then
}

func (h *heir) asking(now, losses int64) {
	h.asked, h.losses, h.unanswered = now, losses, h.unanswered+1
}

func (h *heir) answered(rejoined bool) {
	h.displaced, h.unanswered = h.displaced || rejoined, h.unanswered-1
}

// inherit answers w's claim if w can be sure that it holds a lease under its id, and
// returns the time from which that lease counts.
func (l *Limiter) inherit(w *waiter, now int64) (confirmed int64, ok bool) {
	h, tenth := &w.heir, l.lease.Microseconds()/10
	gift := h.gift.Load()
	if gift == nil || h.shape == "" || h.displaced || h.unanswered > 0 || now-h.asked > tenth || h.losses != l.epochs.losses.Load() {
		return 0, false
	}
	text, epoch, _ := strings.Cut(*gift, "=")
	used, err := strconv.ParseInt(text, 10, 64)
	if err != nil || !strings.Contains(l.epochs.trustedText(), epoch) {
		return 0, false
	}
	w.claims[0].Answer(&algo.State{Used: used}, 0, true)
	w.listed, w.relay = false, false
	// A look leaves its replica alive in the line for at least seven tenths of a lease.
	return h.asked - 3*tenth, true
}

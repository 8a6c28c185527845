package model_test

import (
	"math/big"
	"slices"
	"sort"
	"time"

	"github.com/limiter/limiter"
)

// forever is where the back ends stop counting a wait, in microseconds.
const forever = 3e15

// usage is one key under one rule. It knows nothing of waits: the model finds
// those by trying later and later times on a copy.
type usage struct {
	rule limiter.Claim // that touched it last
	at   int64

	deficit          *big.Rat // bucket
	count, debt, end int64    // fixed window, and count for a semaphore
	log              []charge // sliding window
}

type charge struct{ expiry, n int64 }

func period(r limiter.Claim) int64  { return r.Window.Microseconds() }
func rate(r limiter.Claim) *big.Rat { return big.NewRat(r.Limit, period(r)) }
func whole(n int64) *big.Rat        { return big.NewRat(n, 1) }

func ceil(x *big.Rat) *big.Int {
	n := new(big.Int).Div(new(big.Int).Neg(x.Num()), x.Denom())
	return n.Neg(n)
}

func (u usage) used() int64 {
	n := u.count + ceil(u.deficit).Int64()
	for _, c := range u.log {
		n += c.n
	}
	return n
}

func (u *usage) lower(by *big.Rat) {
	if u.deficit = new(big.Rat).Sub(u.deficit, by); u.deficit.Sign() < 0 {
		u.deficit = new(big.Rat)
	}
}

// after returns u at a later time, under its own rule.
func (u usage) after(now int64) usage {
	switch u.rule.Algorithm {
	case "bucket":
		u.lower(new(big.Rat).Mul(rate(u.rule), whole(now-u.at)))
	case "fixed":
		for u.count > 0 && now >= u.end {
			u.count, u.debt, u.end = u.debt, max(u.debt-u.rule.Limit, 0), u.end+period(u.rule)
		}
	case "sliding":
		u.log = slices.DeleteFunc(slices.Clone(u.log), func(c charge) bool { return c.expiry <= now })
	}
	u.at = now
	return u
}

// under returns u at now for a call under r, which took effect at since if that is not 0.
// A bucket between two rates refills at the faster, and has not taken r's on until it is charged.
// The correction of a charge speeds it up only if it has that charge's rate, and r is known to have replaced that.
func (u usage) under(r limiter.Claim, now, since int64, charged *limiter.Claim) (_ usage, adopted bool) {
	was, slower := u.rule, r.Algorithm == "bucket" && rate(r).Cmp(rate(u.rule)) < 0
	if r.Algorithm == "bucket" && rate(r).Cmp(rate(was)) != 0 && u.after(now).used() > 0 {
		known := u.at <= since
		if known {
			u = u.after(since)
		}
		keeps := charged != nil && (!known || rate(*charged).Cmp(rate(was)) != 0)
		if slower && (!known || u.used() > r.Burst) || !slower && keeps {
			u = u.after(now)
			u.rule = r
			u.rule.Limit, u.rule.Window = was.Limit, was.Window
			return u, false
		}
		u.adopt(r)
		return u.after(now), slower
	}
	u = u.after(now)
	u.rule = r
	if r.Algorithm == "fixed" {
		u.count -= max(u.debt-10*r.Limit, 0)
		u.debt = min(u.debt, 10*r.Limit, max(u.count-r.Limit, 0))
	}
	return u, true
}

// adopt puts u under r.
func (u *usage) adopt(r limiter.Claim) {
	u.rule = r
	if r.Algorithm == "bucket" {
		u.deficit = roundUp(u.deficit, r)
	}
}

// roundUp rounds a part of a token to what the rate of r can tell.
func roundUp(x *big.Rat, r limiter.Claim) *big.Rat {
	grain := rate(r).Denom()
	return new(big.Rat).SetFrac(ceil(new(big.Rat).Mul(x, new(big.Rat).SetInt(grain))), grain)
}

func (u *usage) open() {
	if u.end = u.at + period(u.rule); u.rule.Aligned {
		u.end -= u.at % period(u.rule)
	}
}

// slice returns the latest charge that expires in the same sixtieth as expiry, or -1.
func (u *usage) slice(expiry int64) int {
	width := period(u.rule) / 60
	for i, c := range slices.Backward(u.log) {
		if c.expiry/width == expiry/width {
			return i
		}
	}
	return -1
}

func (u *usage) add(n int64) {
	switch room := max(u.rule.Burst-u.used(), 0); {
	case n <= 0:
	case u.rule.Algorithm == "bucket":
		u.deficit = new(big.Rat).Add(u.deficit, whole(n))
	case u.rule.Algorithm == "sliding":
		periods := u.used()/u.rule.Limit + 1
		c := charge{u.at + periods*period(u.rule), min(n, periods*u.rule.Limit-u.used())}
		if i := u.slice(c.expiry); i >= 0 {
			u.log[i] = charge{max(u.log[i].expiry, c.expiry), u.log[i].n + c.n}
		} else {
			u.log = append(u.log, c)
			sort.SliceStable(u.log, func(a, b int) bool { return u.log[a].expiry < u.log[b].expiry })
		}
		u.add(n - c.n)
	case u.rule.Algorithm == "fixed":
		if u.count == 0 {
			u.open()
		}
		u.count, u.debt = u.count+n, u.debt+max(n-room, 0)
	default:
		u.count += n
	}
}

// window names the window that a charge now goes into.
func (u *usage) window() int64 {
	if u.rule.Algorithm == "sliding" {
		return u.at + period(u.rule)
	}
	return u.end
}

func (u *usage) refund(n, window int64) {
	switch u.rule.Algorithm {
	case "fixed": // two readings of a window's end can differ a little
		if u.end <= window+min(period(u.rule)/2, 1e6) {
			u.count, u.debt = max(u.count-n, 0), max(u.debt-n, 0)
		}
	case "sliding":
		if i := u.slice(window); i >= 0 {
			u.log[i].n -= n
			u.log = slices.DeleteFunc(u.log, func(c charge) bool { return c.n <= 0 })
		}
	}
}

// undrained returns how much of a bucket's charge, which left the bucket as then, has not
// been regained. The bucket regains its charges oldest first, and ahead has been refunded
// since of this charge and of older ones.
func (u usage) undrained(then usage, left, ahead int64) *big.Rat {
	then.lower(whole(ahead))
	if then.used() <= left {
		then.deficit = whole(left)
	}
	if rate(then.rule).Cmp(rate(u.rule)) < 0 {
		then.adopt(u.rule)
	}
	return roundUp(then.after(u.at).deficit, u.rule)
}

// until is the first wait after which at most target is used.
func (u usage) until(target int64) time.Duration {
	if u.rule.Algorithm == "concurrent" {
		return 0
	}
	return time.Microsecond * time.Duration(sort.Search(forever, func(wait int) bool {
		return u.after(u.at+int64(wait)).used() <= target
	}))
}

func (u usage) status(limit int64, paused time.Duration, denied bool) limiter.Status {
	s := limiter.Status{Limit: limit, Remaining: max(u.rule.Burst-u.used(), 0), ResetAfter: u.until(0)}
	if denied {
		s.RetryAfter = max(u.until(u.rule.Burst-u.rule.Cost), paused)
		s.Denied = paused > 0 || u.used()+u.rule.Cost > u.rule.Burst
	}
	return s
}

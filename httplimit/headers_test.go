package httplimit_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
)

// quota returns the five quota headers of a request to h.
func quota(h http.Handler) (values [5]string) {
	header := serve(h, "/").Header()
	for i, name := range []string{"RateLimit-Policy", "RateLimit", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
		values[i] = strings.Join(header.Values(name), ", ")
	}
	return values
}

func unixIn(seconds int64) string { return fmt.Sprint(time.Now().Unix() + seconds) }

func TestHeadersDescribeEachRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := withArgs(limiter.Cost("tokens", 30))
		for policy, want := range map[string][5]string{
			"100/min fixed as api": {`"api";q=100;w=60`, `"api";r=99;t=60`, "100", "99", unixIn(60)},
			"8 concurrent":         {`"8 concurrent";q=8;qu="concurrent-requests"`, `"8 concurrent";r=7`, "8", "7", ""},
			"10/100ms":             {`"10/100ms";q=10`, `"10/100ms";r=9;t=1`, "10", "9", unixIn(1)},
			"60 tokens/min as t; unlimited; 5/h as n": {
				`"t";q=60;qu="tokens";w=60, "n";q=5;w=3600`, `"t";r=30;t=1, "n";r=4;t=720`, "5", "4", unixIn(720),
			},
			"2/s burst 30 as b": {`"b";q=30;w=15`, `"b";r=29;t=1`, "30", "29", unixIn(1)},
			"7/s burst 30 as b": {`"b";q=30`, `"b";r=29;t=1`, "30", "29", unixIn(1)},
			"50/s burst 1 as b": {`"b";q=50;w=1`, `"b";r=0;t=1;limiter-ms=20`, "50", "0", unixIn(1)},
			"1/day burst 1_000_000_000_000 as b": {
				`"b";q=1000000000000`, `"b";r=999999999999;t=86400`, "1000000000000", "999999999999", unixIn(86400),
			},
			"9/s as plan; 5 concurrent as plan": {
				`"plan";q=9;w=1, "plan (2)";q=5;qu="concurrent-requests"`, `"plan";r=8;t=1, "plan (2)";r=4`, "5", "4", "",
			},
			"unlimited": {},
		} {
			require.Equal(t, want, quota(httplimit.Middleware(newLocal(t, policy), tokens)(noop)), policy)
		}
	})
}

func TestTheManualShowsTheHeadersThatAreSent(t *testing.T) {
	manual, err := os.ReadFile("../docs/http.md")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		const policy = "100/min fixed as api; 8 concurrent as busy"
		require.Contains(t, string(manual), policy)
		sent := quota(httplimit.Middleware(newLocal(t, policy))(noop))
		for i, name := range []string{"RateLimit-Policy", "RateLimit", "X-RateLimit-Limit", "X-RateLimit-Remaining"} {
			require.Contains(t, string(manual), name+": "+sent[i])
		}
	})
}

func TestADenialsHeadersAgreeWithRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.Middleware(newLocal(t, "2/min"))(noop)
		serve(h, "/")
		serve(h, "/")
		require.Equal(t, [5]string{`"2/min";q=2;w=60`, `"2/min";r=0;t=30`, "2", "0", unixIn(30)}, quota(h))

		l := newLocal(t, "unlimited")
		require.NoError(t, l.Pause(t.Context(), client, time.Minute))
		h = httplimit.Middleware(l)(noop)
		require.Equal(t, "60", serve(h, "/").Header().Get("Retry-After"))
		require.Zero(t, quota(h))
	})
}

func TestHeadersCanBeChosen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for which, want := range map[httplimit.Headers][5]string{
			httplimit.IETF:       {`"1/s";q=1;w=1`, `"1/s";r=0;t=1`},
			httplimit.XRateLimit: {2: "1", "0", unixIn(1)},
			httplimit.NoHeaders:  {},
			httplimit.IETF12:     {`"1/s";q=1;w=1`, `"1/s";a=0;w=1`},

			httplimit.IETF | httplimit.IETF12: {`"1/s";q=1;w=1`, `"1/s";r=0;t=1;a=0;w=1`},
		} {
			h := httplimit.Middleware(newLocal(t, "1/s"), httplimit.WithHeaders(which))(noop)
			require.Equal(t, want, quota(h))
			require.Equal(t, "1", serve(h, "/").Header().Get("Retry-After"))
		}
	})
}

func TestNestedMiddlewaresListBothAndAnnounceTheTighter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nest := func(outer, inner string) [5]string {
			return quota(httplimit.Middleware(newLocal(t, outer))(httplimit.Middleware(newLocal(t, inner))(noop)))
		}
		require.Equal(t, [5]string{`"2/s";q=2;w=1, "9/s";q=9;w=1`, `"2/s";r=1;t=1, "9/s";r=8;t=1`, "2", "1", unixIn(1)}, nest("2/s", "9/s"))
		require.Equal(t, `"2/s";q=2;w=1, "2/s (2)";q=2;w=1`, nest("2/s", "2/s")[0])
		got := nest("9/s", "2 concurrent")
		require.Equal(t, []string{"2", "1", ""}, got[2:])
	})
}

func TestAShadowLimitIsInvisibleToClients(t *testing.T) {
	h := httplimit.Middleware(limiter.Shadow(newLocal(t, "1/h"), nil))(noop)
	for range 2 {
		w := serve(h, "/")
		require.Equal(t, http.StatusOK, w.Code)
		require.Empty(t, w.Header())
	}
}

func TestAPausedClientIsToldSoAndHasNothingLeft(t *testing.T) {
	for _, policy := range []string{"600/min as a", "600/min as a; 900/day fixed as b"} {
		onBothBackEnds(t, policy, func(t *testing.T, l limiter.Managed) {
			require.NoError(t, l.Pause(t.Context(), client, 90*time.Second))
			w := serve(httplimit.Middleware(l)(noop), "/")
			require.Equal(t, http.StatusTooManyRequests, w.Code)
			require.Contains(t, w.Body.String(), "paused")
			require.Equal(t, "90", w.Header().Get("Retry-After"))
			require.Equal(t, "0", w.Header().Get("X-RateLimit-Remaining"))
			require.Equal(t, unixIn(90), w.Header().Get("X-RateLimit-Reset"))
			for _, item := range items(t, w.Header(), "RateLimit") {
				require.Equal(t, map[string]any{"r": int64(0), "t": int64(90)}, item)
			}
		})
	}
}

func TestCalendarWindowsHaveTheirRealLength(t *testing.T) {
	const hour, day = 3600, 24 * 3600
	for _, tc := range []struct {
		policy, now  string
		window, left int64
	}{
		{"9/month", "2000-01-31T00:00:00Z", 31 * day, day},
		{"9/month", "2000-02-01T00:00:00Z", 29 * day, 29 * day},
		{"9/day in America/Los_Angeles", "2000-04-02T12:00:00-07:00", 23 * hour, 12 * hour},
		{"9/day in America/Los_Angeles", "2000-10-29T12:00:00-08:00", 25 * hour, 12 * hour},
	} {
		now, err := time.Parse(time.RFC3339, tc.now)
		require.NoError(t, err)
		onBothBackEndsAt(t, now, tc.policy, func(t *testing.T, l limiter.Managed) {
			h := httplimit.Middleware(l)(noop)
			serve(h, "/")
			got := serve(h, "/").Header()
			require.Equal(t, tc.window, items(t, got, "RateLimit-Policy")[0]["w"], tc)
			require.Equal(t, tc.left, items(t, got, "RateLimit")[0]["t"], tc)
			require.Equal(t, unixIn(tc.left), got.Get("X-RateLimit-Reset"), tc)
		})
	}
}

func TestAMonthThatEndsWithinASecondResetsAtTheEndOfThatSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		anchor := withArgs(limiter.Anchor(time.Now().Add(time.Hour + 400*time.Millisecond)))
		require.Equal(t, unixIn(3601), quota(httplimit.Middleware(newLocal(t, "1/month"), anchor)(noop))[4])
	})
}

func TestAnAlignedWindowResetsOnTheSecondThatItEnds(t *testing.T) {
	const midnight = 946771200
	for policy, want := range map[string]int64{
		"9/day fixed aligned": midnight, "9/day in UTC; 99/s": midnight, "9/month": midnight + 30*24*3600,
		"9/day fixed": midnight + 1, // it opened just after the midnight before
	} {
		onBothBackEnds(t, policy, func(t *testing.T, l limiter.Managed) {
			time.Sleep(time.Millisecond)
			p, err := l.TryAcquire(t.Context(), client, 1)
			require.NoError(t, err)
			time.Sleep(3 * time.Millisecond)
			h := http.Header{}
			httplimit.XRateLimit.Add(h, p)
			require.Equal(t, fmt.Sprint(want), h.Get("X-RateLimit-Reset"), policy)
		})
	}
}

// items parses a field as a List of RFC 9651, and returns each item's parameters.
func items(t *testing.T, h http.Header, name string) (all []map[string]any) {
	t.Helper()
	list, err := httpsfv.UnmarshalList(h.Values(name))
	require.NoError(t, err)
	for _, member := range list {
		params, item := map[string]any{}, member.(httpsfv.Item)
		for _, name := range item.Params.Names() {
			params[name], _ = item.Params.Get(name)
		}
		all = append(all, params)
	}
	return all
}

func TestThereIsMoreWhenTheWindowEndsAndNoSooner(t *testing.T) {
	for _, policy := range []string{"7/min", "7/min burst 3 as a", "2/9s burst 9", "7/min fixed", "7/min as a; 99/h", "7/min fixed as a; 99/h"} {
		onBothBackEnds(t, policy, func(t *testing.T, l limiter.Managed) {
			random := rand.New(rand.NewPCG(1, 2))
			h := httplimit.Middleware(l, httplimit.WithHeaders(httplimit.IETF|httplimit.IETF12))(noop)
			for range 8 {
				var got http.Header
				for range 1 + random.IntN(6) {
					time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
					got = serve(h, "/").Header()
				}
				item := items(t, got, "RateLimit")[0]
				require.LessOrEqual(t, item["a"], items(t, got, "RateLimit-Policy")[0]["q"])
				require.Equal(t, []any{item["a"], item["w"]}, []any{item["r"], item["t"]})
				unit, wait := time.Second, item["w"]
				if ms, ok := item["limiter-ms"]; ok {
					unit, wait = time.Millisecond, ms
				}
				time.Sleep(time.Duration(wait.(int64)-1) * unit)
				require.Equal(t, item["a"], peek(t, l, client).Remaining, got)
				time.Sleep(unit)
				require.Greater(t, peek(t, l, client).Remaining, item["a"], got)
			}
		})
	}
}

func TestASpentSlidingWindowNamesNoTimeUntilItRefuses(t *testing.T) {
	onBothBackEnds(t, "2/min sliding as a", func(t *testing.T, l limiter.Managed) {
		h := httplimit.Middleware(l)(noop)
		serve(h, "/")
		time.Sleep(50 * time.Second)
		require.Equal(t, `"a";r=0`, quota(h)[1])
		require.Equal(t, `"a";r=0;t=10`, quota(h)[1])
	})
}

func TestAHandlerCanAddTheHeadersOfItsOwnPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := newLocal(t, "9/min as a").TryAcquire(t.Context(), "", 2)
		require.NoError(t, err)
		for _, p := range []limiter.Permit{p, limiter.NewPermit(p)} {
			h := http.Header{}
			httplimit.XRateLimit.Add(h, p)
			httplimit.IETF.Add(h, limiter.Permit{})
			require.Equal(t, header("X-RateLimit-Limit", "9", "X-RateLimit-Remaining", "7", "X-RateLimit-Reset", unixIn(14)), h)
		}
	})
}

func TestEachOfManyPlansHasItsOwnHeaders(t *testing.T) {
	l := newLocal(t, "unlimited")
	for i := range 2000 {
		limit := int64(1000 + i%1000)
		plan := withArgs(limiter.Using(limiter.Concurrency(limit).Named("plan")))
		require.Equal(t, fmt.Sprint(limit), quota(httplimit.Middleware(l, plan)(noop))[2])
	}
}

func FuzzRuleNamesAreStructuredStrings(f *testing.F) {
	for _, name := range []string{"plain", `a"b\c`, "x\r\nSet-Cookie: y", "größe 50%", "\xff\x00", `";r=5, "`} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		p := limiter.TokenBucket(1, time.Hour).Named(name)
		if p.Err() != nil {
			t.Skip()
		}
		l := newLocal(t, p.String())
		fields := quota(httplimit.Middleware(l)(noop))
		for _, field := range fields[:2] {
			item, err := httpsfv.UnmarshalItem([]string{field})
			require.NoError(t, err, field)
			decoded, err := url.PathUnescape(item.Value.(string))
			require.NoError(t, err)
			require.Equal(t, peek(t, l, client).Rule, decoded)
		}
		require.Equal(t, time.Hour, pauseAfter(t, 200, header("RateLimit", fields[1])))
	})
}

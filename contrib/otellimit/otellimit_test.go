package otellimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	promclient "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/contrib/otellimit"
	"github.com/limiter/limiter/local"
)

// exported is an observer named "api" behind a Prometheus endpoint.
type exported struct {
	observer limiter.Observer
	url      string
}

func export(t testing.TB, opts ...otellimit.Option) exported {
	t.Helper()
	registry := promclient.NewRegistry()
	exporter, err := prometheus.New(prometheus.WithRegisterer(registry), prometheus.WithoutScopeInfo(), prometheus.WithoutTargetInfo())
	require.NoError(t, err)
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	observer, err := otellimit.Observer("api", append(opts, otellimit.WithMeterProvider(provider))...)
	require.NoError(t, err)
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t.Cleanup(server.Close)
	return exported{observer, server.URL}
}

func (e exported) local(t testing.TB, p limiter.Policy) *local.Limiter {
	t.Helper()
	l, err := local.New(p, local.WithObserver(e.observer))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// scrape returns the value of each series whose name starts with prefix.
func (e exported) scrape(t require.TestingT, prefix string) map[string]float64 {
	resp, err := http.Get(e.url)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", body)
	require.NotContains(t, string(body), "secret")
	series := map[string]float64{}
	for line := range strings.Lines(string(body)) {
		if name, value, _ := strings.CutLast(line, " "); strings.HasPrefix(line, prefix) {
			series[name], err = strconv.ParseFloat(strings.TrimSpace(value), 64)
			require.NoError(t, err)
		}
	}
	return series
}

// await waits for a series to have a value.
func (e exported) await(t *testing.T, series string, want float64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, map[string]float64{series: want}, e.scrape(c, series))
	}, 30*time.Second, 5*time.Millisecond)
}

func decisions(outcome, rule string) string {
	return fmt.Sprintf(`limiter_decisions_total{degraded="false",limiter="api",outcome=%q,rule=%q}`, outcome, rule)
}

func TestDecisionsAreCountedByRuleAndOutcome(t *testing.T) {
	e := export(t)
	l := e.local(t, limiter.TokenBucket(2, time.Hour))
	for _, n := range []int64{1, 1, 1, 3, 0} {
		_, _ = l.TryAcquire(t.Context(), "secret", n)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	_, _ = l.Acquire(ctx, "secret", 1)
	cancel()
	_, _ = l.Acquire(ctx, "secret", 1)
	e.observer(limiter.Event{Kind: limiter.EventDecided, Err: errors.New("secret")})
	require.Equal(t, map[string]float64{
		decisions("admitted", "2/h"):      2,
		decisions("limited", "2/h"):       2,
		decisions("exceeds_capacity", ""): 1,
		decisions("invalid", ""):          1,
		decisions("canceled", ""):         1,
		decisions("error", ""):            1,
	}, e.scrape(t, "limiter_decisions"))
}

func TestSeriesExistBeforeTheirFirstChange(t *testing.T) {
	require.Equal(t, map[string]float64{
		`limiter_waiters{limiter="api"}`:                  0,
		`limiter_degraded{limiter="api"}`:                 0,
		`limiter_leases_lost_total{limiter="api"}`:        0,
		`limiter_pause_denials_total{limiter="api"}`:      0,
		`limiter_redis_data_losses_total{limiter="api"}`:  0,
		`limiter_redis_evicted_keys_total{limiter="api"}`: 0,
	}, export(t).scrape(t, "limiter_"))
}

func TestDenialsByAPauseAreCountedApartAndAsLimited(t *testing.T) {
	e := export(t)
	l := e.local(t, limiter.TokenBucket(1, time.Hour))
	require.NoError(t, l.Pause(t.Context(), "secret", time.Hour))
	for _, key := range []string{"secret", "other", "other"} {
		_, _ = l.TryAcquire(t.Context(), key, 1)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, _ = l.Acquire(ctx, "secret", 1)
	e.await(t, `limiter_pause_denials_total{limiter="api"}`, 2)
	e.await(t, decisions("limited", "1/h"), 3)
}

func TestEvictionsAreCountedInKeys(t *testing.T) {
	e := export(t)
	e.observer(limiter.Event{Kind: limiter.EventEviction, N: 40})
	e.observer(limiter.Event{Kind: limiter.EventEviction, N: 2})
	e.await(t, `limiter_redis_evicted_keys_total{limiter="api"}`, 42)
}

func TestSlotsAndWaitersGoUpAndDown(t *testing.T) {
	const held, waiters = `limiter_slots_held{limiter="api",rule="3 concurrent"}`, `limiter_waiters{limiter="api"}`
	e := export(t)
	l := e.local(t, limiter.Concurrency(3))
	p, err := l.TryAcquire(t.Context(), "secret", 3)
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- limiter.Run(t.Context(), l, "secret", func(context.Context) error { return nil }) }()
	e.await(t, waiters, 1)
	e.await(t, held, 3)
	p.Release()
	p.Release()
	require.NoError(t, <-done)
	e.await(t, waiters, 0)
	e.await(t, held, 0)
	e.await(t, `limiter_wait_duration_seconds_count{limiter="api"}`, 1)
	require.Positive(t, e.scrape(t, "limiter_")[`limiter_wait_duration_seconds_sum{limiter="api"}`])
}

func TestPerCustomerPoliciesMakeABoundedNumberOfSeries(t *testing.T) {
	e := export(t, otellimit.WithMaxRules(5))
	l := e.local(t, limiter.Unlimited())
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range int64(100) {
				p, err := l.TryAcquire(t.Context(), "secret", 1, limiter.Using(limiter.Concurrency(10+i)))
				assert.NoError(t, err)
				p.Release()
			}
		})
	}
	wg.Wait()
	require.Len(t, e.scrape(t, "limiter_decisions"), 6)
	e.await(t, decisions("admitted", "_other"), 4*95)
	held := e.scrape(t, "limiter_slots_held")
	require.Len(t, held, 6)
	for series, n := range held {
		require.Zero(t, n, series)
	}
}

func TestAnyRuleNameCanBeScraped(t *testing.T) {
	e := export(t)
	_, err := e.local(t, limiter.TokenBucket(1, time.Hour).Named("a\"\n\xff")).TryAcquire(t.Context(), "", 1)
	require.NoError(t, err)
	e.await(t, decisions("admitted", "a\"\n\uFFFD"), 1)
}

func TestBadOptionsAreInvalid(t *testing.T) {
	for _, opt := range []otellimit.Option{nil, otellimit.WithMeterProvider(nil), otellimit.WithMaxRules(-1)} {
		_, err := otellimit.Observer("api", opt)
		require.ErrorIs(t, err, limiter.ErrInvalid)
	}
}

func BenchmarkDecided(b *testing.B) {
	observe := export(b).observer
	b.ReportAllocs()
	for b.Loop() {
		observe(limiter.Event{Kind: limiter.EventDecided, Rule: "100/s"})
	}
}

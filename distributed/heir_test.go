package distributed_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

type waited struct {
	limiter.Permit
	err error
}

// wait starts an Acquire of n slots of "k", and returns once it stands in line.
func (r miniRig) wait(ctx context.Context, n int64) <-chan waited {
	done := make(chan waited, 1)
	go func() {
		p, err := r.Acquire(ctx, "k", n)
		done <- waited{p, err}
	}()
	synctest.Sleep(time.Millisecond)
	return done
}

// queue is wait on a new replica.
func (r miniRig) queue(ctx context.Context, policy string, n int64) (miniRig, <-chan waited) {
	other := r.replica("test", policy)
	return other, other.wait(ctx, n)
}

// holdNews keeps back what the scripts publish, until deliver is called.
func (r miniRig) holdNews() (deliver func()) {
	var (
		mu   sync.Mutex
		held [][]string
	)
	r.redis.Server().SetPreHook(func(peer *server.Peer, cmd string, args ...string) bool {
		mu.Lock()
		defer mu.Unlock()
		if cmd == "PUBLISH" {
			held = append(held, args)
			peer.WriteInt(0)
		}
		return cmd == "PUBLISH"
	})
	return func() {
		r.redis.Server().SetPreHook(nil)
		mu.Lock()
		defer mu.Unlock()
		require.NotEmpty(r.t, held)
		for _, message := range held {
			r.redis.Publish(message[0], message[1])
		}
		synctest.Wait()
	}
}

func (r miniRig) granted(done <-chan waited) limiter.Permit {
	r.t.Helper()
	synctest.Wait()
	require.Len(r.t, done, 1, "still waiting")
	w := <-done
	require.NoError(r.t, w.err)
	return w.Permit
}

func (r miniRig) free() int64 {
	statuses, err := r.Peek(r.t.Context(), "k")
	require.NoError(r.t, err)
	return statuses[0].Remaining
}

func TestOneReleaseGivesSlotsToAllThatFitInOrder(t *testing.T) {
	onMiniredis(t, "5 concurrent", func(r miniRig) {
		held := r.pass("k", 5)
		_, a := r.queue(r.t.Context(), "5 concurrent", 1)
		_, b := r.queue(r.t.Context(), "5 concurrent", 2)
		_, c := r.queue(r.t.Context(), "5 concurrent", 3)
		_, d := r.queue(r.t.Context(), "5 concurrent", 1)
		scripts := r.countScripts("k")
		held.Release()
		first, second := r.granted(a), r.granted(b)
		require.EqualValues(r.t, 1, scripts.Load())
		require.EqualValues(r.t, 4, first.Status().Remaining)
		require.EqualValues(r.t, 2, second.Status().Remaining)
		require.Empty(r.t, d, "it overtook")

		second.Release()
		for _, p := range []limiter.Permit{first, r.granted(c), r.granted(d)} {
			p.Release()
		}
		require.Empty(r.t, r.keysOf("k"))
	})
}

func TestInheritedSlotsAreKeptHoweverLongTheWaitWas(t *testing.T) {
	for _, wait := range []time.Duration{0, 900 * time.Millisecond, 2900 * time.Millisecond, time.Minute} {
		onMiniredis(t, "1 concurrent", func(r miniRig) {
			held := r.pass("k", 1)
			_, heir := r.queue(r.t.Context(), "1 concurrent", 1)
			time.Sleep(wait)
			held.Release()
			p := r.granted(heir)
			for range 30 {
				time.Sleep(time.Second)
				r.deny("k")
			}
			select {
			case <-p.Lost():
				r.t.Fatal("lost after a wait of", wait)
			default:
			}
		})
	}
}

func TestAnInheritedLeaseIsLostBeforeRedisCouldGiveItAway(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		held := r.pass("k", 1)
		_, heir := r.queue(r.t.Context(), "1 concurrent", 1)
		time.Sleep(2900 * time.Millisecond) // polls have not yet had to renew its place
		held.Release()
		p := r.granted(heir)
		leases, err := r.client.ZRangeWithScores(r.t.Context(), r.keysOf("k")[0], -1, -1).Result()
		require.NoError(r.t, err)
		r.redis.SetError("CLUSTERDOWN as a test")
		<-p.Lost()
		require.Less(r.t, time.Now().UnixMicro(), int64(leases[0].Score))
	})
}

func TestAnHeirThatMissesTheNewsHoldsItsSlotsOnce(t *testing.T) {
	onMiniredis(t, "3 concurrent", func(r miniRig) {
		held := r.pass("k", 3)
		_, heir := r.queue(r.t.Context(), "3 concurrent", 1)
		r.holdNews()
		held.Release()
		time.Sleep(time.Second)
		p := r.granted(heir)
		require.EqualValues(r.t, 2, r.free())
		p.Release()
		require.Empty(r.t, r.keysOf("k"))
	})
}

func TestAnHeirThatGivesUpBeforeTheNewsHandsItsSlotOn(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		held := r.pass("k", 1)
		ctx, cancel := context.WithCancel(r.t.Context())
		_, heir := r.queue(ctx, "1 concurrent", 1)
		_, next := r.queue(r.t.Context(), "1 concurrent", 1)
		deliver := r.holdNews()
		held.Release()
		cancel()
		require.ErrorIs(r.t, (<-heir).err, context.Canceled)
		deliver()
		r.granted(next).Release()
		require.Empty(r.t, r.keysOf("k"))
	})
}

func TestLateNewsOfSlotsThatWereTakenBackAdmitsNobody(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		held := r.pass("k", 1)
		_, heir := r.queue(r.t.Context(), "1 concurrent", 1)
		deliver := r.holdNews()
		held.Release()
		require.NoError(r.t, r.Pause(r.t.Context(), "k", 3*time.Second))
		time.Sleep(1500 * time.Millisecond) // it polls, and finds the pause
		deliver()
		require.Empty(r.t, heir)
		time.Sleep(1500 * time.Millisecond)
		r.granted(heir)
		r.deny("k")
	})
}

func TestLateNewsDoesNotCostThoseBehindTheirPlacesAfterALossOfData(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		ctx, held := r.t.Context(), r.pass("k", 1)
		other, first := r.queue(ctx, "1 concurrent", 1)
		second := other.wait(ctx, 1)
		deliver := r.holdNews()
		held.Release()
		require.NoError(r.t, r.Pause(ctx, "k", 3*time.Second))
		time.Sleep(1500 * time.Millisecond)
		deliver()
		r.redis.FlushAll()
		time.Sleep(3 * time.Second)
		_, third := r.queue(ctx, "1 concurrent", 1)
		(<-first).Release()
		r.granted(second).Release()
		r.granted(third)
	})
}

func TestAnHeirUnderANewPolicyGivesBackWhatItInherited(t *testing.T) {
	onMiniredis(t, "2 concurrent", func(r miniRig) {
		kept, held := r.pass("k", 1), r.pass("k", 1)
		other, heir := r.queue(r.t.Context(), "2 concurrent", 1)
		deliver := r.holdNews()
		held.Release()
		require.NoError(r.t, other.SetPolicy(limiter.Concurrency(1)))
		synctest.Wait()
		deliver()
		require.Empty(r.t, heir)
		require.EqualValues(r.t, 1, r.free())
		kept.Release()
		r.granted(heir).Release()
		require.Empty(r.t, r.keysOf("k"))
	})
}

func TestAReleaseGivesNothingUnderAPauseOrToALowerLimit(t *testing.T) {
	onMiniredis(t, "3 concurrent", func(r miniRig) {
		first, second, third := r.pass("k", 1), r.pass("k", 1), r.pass("k", 1)
		_, strict := r.queue(r.t.Context(), "2 concurrent", 1)
		first.Release()
		synctest.Wait()
		require.Empty(r.t, strict)
		second.Release()
		r.granted(strict)

		_, heir := r.queue(r.t.Context(), "3 concurrent", 2)
		require.NoError(r.t, r.Pause(r.t.Context(), "k", time.Second))
		third.Release()
		synctest.Wait()
		require.Empty(r.t, heir)
		time.Sleep(time.Second)
		r.granted(heir)
	})
}

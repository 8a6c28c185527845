package table_test

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

const weight = 100

type cell = table.Cell[atomic.Bool] // true while it is in use

type rig struct {
	table.Table[atomic.Bool]
	sweeper table.Sweeper
	looks   atomic.Int64 // at cells, by the sweeper
}

func withTable(t *testing.T, budget int64, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{sweeper: table.Sweeper{Budget: budget, Now: func() int64 { return 0 }}}
		r.Init(&r.sweeper, func(*core.Rule) int64 { return weight }, func(c *cell, _ int64) {
			if r.looks.Add(1); !c.Value.Load() {
				c.Drop()
			}
		})
		defer r.sweeper.Stop()
		test(t, r)
	})
}

func slots(limit int64, name string) *core.Rule {
	return core.NewRule(core.Spec{Kind: algo.Slots, Limit: limit, Burst: limit, Name: name}, 0)
}

var rule = slots(1, "a")

func (r *rig) add(t *testing.T, key string, inUse bool) *cell {
	c, err := r.Get(rule, key)
	require.NoError(t, err)
	c.Value.Store(inUse)
	return c
}

func TestACellBelongsToAKeyAndARulesIdentity(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		require.True(t, r.Empty())
		c := r.add(t, "k", true)
		require.False(t, r.Empty())
		require.Same(t, c, r.Find(slots(9, "a"), "k"))
		require.Nil(t, r.Find(rule, "K"))

		colliding := slots(1, "b")
		colliding.Hash = rule.Hash
		require.Nil(t, r.Find(colliding, "k"))
	})
}

func TestKeysOfAnyLengthThatDifferInOneByteHaveTheirOwnCells(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		keys := []string{""}
		for length := 1; length <= 50; length++ {
			zeros := strings.Repeat("\x00", length)
			keys = append(keys, zeros)
			for i := range length {
				keys = append(keys, zeros[:i]+"\x01"+zeros[i+1:], zeros[:i]+"\xff"+zeros[i+1:])
			}
		}
		for _, key := range keys {
			require.Nil(t, r.Find(rule, key), "%q", key)
			r.add(t, key, true)
		}
		runtime.GC()
		for _, key := range keys {
			require.Equal(t, key, r.Find(rule, key).Key())
		}
	})
}

func TestACellDoesNotKeepTheCallersString(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		key := "a large request"[:7]
		require.NotSame(t, unsafe.StringData(key), unsafe.StringData(r.add(t, key, true).Key()))
	})
}

func TestCellsInUseOutliveGrowthAndSweeps(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		cells := make([]*cell, 20_000)
		for i := range cells {
			cells[i] = r.add(t, strconv.Itoa(i), i%3 == 0)
		}
		time.Sleep(2 * time.Second)
		for i, c := range cells {
			found := r.Find(rule, strconv.Itoa(i))
			require.True(t, found == c && i%3 == 0 || found == nil && i%3 != 0, i)
			c.Value.Store(false)
		}
		time.Sleep(2 * time.Second)
		require.True(t, r.Empty())
	})
}

func TestConcurrentCallersGetOneCellPerKey(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		const keys = 5000
		var (
			firsts atomic.Int64
			wg     sync.WaitGroup
		)
		for range 4 {
			wg.Go(func() {
				for i := range keys {
					if c, err := r.Get(rule, strconv.Itoa(i)); assert.NoError(t, err) && !c.Value.Swap(true) {
						firsts.Add(1)
					}
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, keys, firsts.Load())
	})
}

func TestTheBudgetCountsKeysAndIsGivenBack(t *testing.T) {
	withTable(t, 2*weight+4, func(t *testing.T, r *rig) {
		r.add(t, "aa", true)
		_, err := r.Get(rule, "bbb")
		require.ErrorIs(t, err, core.ErrUnavailable)
		r.add(t, "bb", false)
		r.add(t, "aa", true)
		_, err = r.Get(rule, "")
		require.ErrorIs(t, err, core.ErrUnavailable)

		time.Sleep(2 * time.Second)
		r.add(t, "cc", true)
	})
}

func TestTheCacheForgetsADroppedCell(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		var cache atomic.Pointer[cell]
		require.Same(t, r.add(t, "", false), r.FindCached(&cache, rule, ""))
		require.Nil(t, r.FindCached(&cache, rule, "k"))
		time.Sleep(2 * time.Second)
		require.Nil(t, r.FindCached(&cache, rule, ""))
		require.Same(t, r.add(t, "", true), r.FindCached(&cache, rule, ""))
	})
}

func TestSweepsSlowDownUntilAKeyIsAddedAndEndWithStop(t *testing.T) {
	withTable(t, table.DefaultBudget, func(t *testing.T, r *rig) {
		r.add(t, "old", true)
		time.Sleep(24 * time.Hour)
		require.Less(t, r.looks.Load(), int64(200))

		r.add(t, "new", false)
		time.Sleep(2 * time.Second)
		require.Nil(t, r.Find(rule, "new"))

		r.sweeper.Stop()
		looks := r.looks.Load()
		r.add(t, "late", false)
		time.Sleep(time.Hour)
		require.Equal(t, looks, r.looks.Load())
	})
}

package store

import (
	"sync"
	"time"

	"github.com/limiter/limiter/internal/wire"
)

const (
	watchEvery = time.Second
	// evictionsEvery is how often a server is asked whether it has evicted keys.
	evictionsEvery = 10 * time.Second
	// learnEvery is well within the life of a data marker, so that none expires unseen.
	learnEvery = 12 * time.Hour
)

// watcher looks for losses of data where no limiter's own requests would.
type watcher struct {
	mu                       sync.Mutex
	busy, again              bool
	watched, asked, surveyed time.Time
	evicted                  map[*batcher]int64
}

// Watch has the store keep an eye on every server. Limiters call it with their beats, so
// that it rests when they do. Thorough says that a loss of any tag's data must be noticed.
func (s *Store) Watch(thorough bool) {
	w := &s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	survey := thorough && s.Layout() != wire.Single && time.Since(w.surveyed) >= learnEvery
	if w.busy || !survey && time.Since(w.watched) < watchEvery || s.life.Err() != nil {
		return
	}
	evictions := time.Since(w.asked) >= evictionsEvery
	w.busy, w.watched = true, time.Now()
	if evictions {
		w.asked = w.watched
	}
	s.reroute()
	s.spawn(func() { s.watch(survey, evictions) })
}

// watch reads one data marker on each server, or all of them if it is a survey.
func (s *Store) watch(survey, evictions bool) {
	var watches []*wire.Watch
	servers := s.inUse()
	for tag := range wire.Tags {
		first := servers[s.routes[tag].Load()] == wire.Tag(tag)
		// On a single server the limiters' beats read the marker.
		if survey || first && (evictions || s.cluster != nil) {
			watches = append(watches, &wire.Watch{From: s.self, Tag: wire.Tag(tag), Evictions: first && evictions})
		}
	}
	pending := make([]Pending, len(watches))
	for i, w := range watches {
		pending[i] = s.routes[w.Tag].Load().submit(Background, w)
	}
	complete := true
	for i, w := range watches {
		if pending[i].Wait(s.life) != nil {
			complete = false
		} else if w.Evictions {
			s.noteEvictions(pending[i].batcher, w.Evicted)
		}
	}
	w := &s.watcher
	w.mu.Lock()
	again := w.again && !survey
	if survey && complete {
		w.surveyed = time.Now()
	}
	w.busy, w.again = false, false
	w.mu.Unlock()
	if again {
		s.Watch(true)
	}
}

func (s *Store) noteEvictions(b *batcher, total int64) {
	w := &s.watcher
	w.mu.Lock()
	if w.evicted == nil {
		w.evicted = map[*batcher]int64{}
	}
	before, known := w.evicted[b]
	w.evicted[b] = total
	w.mu.Unlock()
	if known && before >= 0 && total > before {
		s.each(func(l *Link) { l.Events.Evicted(total - before) })
	}
}

// lost tells the links that a tag's data has been lost. That of others may have been too,
// and a hold runs from when its loss is first noticed, so all are looked at now.
func (s *Store) lost(tag wire.Tag) {
	marker := s.markers.Get(tag)
	s.each(func(l *Link) { l.Events.Lost(marker) })
	w := &s.watcher
	w.mu.Lock()
	known := !w.surveyed.IsZero()
	w.surveyed, w.again = time.Time{}, true
	w.mu.Unlock()
	s.Watch(known)
}

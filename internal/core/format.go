package core

import (
	"strconv"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/algo"
)

// String returns the rule as policy text.
func (s Spec) String() string {
	text := strconv.FormatInt(s.Limit, 10)
	if s.Unit != "" {
		text += " " + quote(s.Unit)
	}
	switch s.Kind {
	case algo.Unlimited:
		text = "unlimited"
	case algo.Slots:
		text += " concurrent"
	case algo.Bucket:
		text += "/" + formatPeriod(s.Window)
		if s.Burst != s.Limit {
			text += " burst " + strconv.FormatInt(s.Burst, 10)
		}
	case algo.Fixed:
		text += "/" + s.fixedPeriod()
	case algo.Sliding:
		text += "/" + formatPeriod(s.Window) + " sliding"
	}
	if s.Global {
		text += " global"
	}
	if s.Scope != "" {
		text += " by " + quote(s.Scope)
	}
	if s.Fair {
		text += " fair"
	}
	if s.Name != "" {
		text += " as " + quote(s.Name)
	}
	return text
}

// fixedPeriod returns the text of a fixed window after the slash.
func (s Spec) fixedPeriod() string {
	switch {
	case s.Monthly && s.Zone == nil:
		return "month"
	case s.Monthly:
		return "month in " + formatZone(s.Zone)
	case s.Zone != nil && s.Window == week:
		return "week in " + formatZone(s.Zone)
	case s.Zone != nil:
		return formatPeriod(s.Window) + " in " + formatZone(s.Zone)
	case s.Aligned:
		return formatPeriod(s.Window) + " fixed aligned"
	}
	return formatPeriod(s.Window) + " fixed"
}

// quote leaves a label bare only where Parse would read it back unchanged.
func quote(label string) string {
	if plainWord.MatchString(label) && label == strings.ToLower(label) && !reserved(label) {
		return label
	}
	return strconv.Quote(label)
}

func formatPeriod(d time.Duration) string {
	count, unit := splitPeriod(d)
	switch {
	case count == 1 && unit == "m":
		return "min"
	case count == 1 && unit == "d":
		return "day"
	case count == 1:
		return unit
	}
	return strconv.FormatInt(count, 10) + unit
}

// splitPeriod gives d in the largest unit that divides it. Redis keys contain
// the result.
func splitPeriod(d time.Duration) (count int64, unit string) {
	for _, unit := range [...]string{"d", "h", "m", "s", "ms", "us"} {
		if size := timeUnits[unit]; d%size == 0 && d != 0 {
			return int64(d / size), unit
		}
	}
	return int64(d), "ns"
}

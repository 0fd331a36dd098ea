"""The forecast's tuned numbers, with their reasons.

The starter's weights rest on those above "Fitting": after changing one, run `make starter`.
"""

from typing import Final

# --- What counts as known ---

# With less of an hour than this, a kettle would be taken for the whole hour's load.
MIN_KNOWN_SHARE: Final = 0.5
# With less of a day than this, most of it would be what filled its gaps.
MIN_KNOWN_HOURS: Final = 12
# A gap takes that hour's mean over up to this many days.
FILL_DAYS: Final = 14
# An announced extra is looked for above the mean of this many days.
USUAL_DAYS: Final = 14
# Weather older than this says too little about a day to come.
STALE_WEATHER_DAYS: Final = 4
# A reading of anything but the sun also stands for this many hours after it.
HELD_WEATHER_H: Final = 5
# Each hour of the blank block. Only a replay of a home's very first hours ever rests on it.
BLANK_KWH: Final = 0.4
# An outage ages what came before it, but by no more than this: it is still all there is.
LONGEST_STEP_DAYS: Final = 14
# Less export than this share of imports is a meter's noise, not generation.
NET_EXPORT_SHARE: Final = 0.002
# Panels may export nothing for a whole winter.
BASIS_DAYS: Final = 365
# No panel exports in the dark, but a reversed meter does. Such days show the basis only while
# they go on, or if there are so many that the home must have wind, a battery or the like.
NIGHT_EXPORT_DAYS: Final = (2, 45)

# --- Who is at home ---

# Twelve of each weekday, and still one season.
WINDOW_BLOCKS: Final = 84
# The usable days that can bear on a forecast: its blocks, and what filled their gaps.
LOOKBACK_DAYS: Final = WINDOW_BLOCKS + 2 * FILL_DAYS
# Long enough to hold a meal, so that a lived-in house is never still for all of it.
LATE_HOURS: Final = 10
# An hour's export up to this may be a meter's error.
NOISE_KWH: Final = 0.1
# Hour-to-hour change, as a share of a lively day's: fully empty below, fully lived in above.
EMPTY_ACTIVITY: Final = (0.15, 0.38)
# The same for the last hours. It takes more to believe in a return than a visitor's kettle.
STILL_ACTIVITY: Final = (0.25, 0.55)
# A day's total, as a share of a lively day's: clearly less below, and no less above.
LOW_TOTAL: Final = (0.75, 1.0)
# A lively day is at most this many times what the home keeps up for three days running.
LIVELY_OVER_LASTING: Final = 1.7
# So many empty days running are a trip. After fewer, a quiet day is often followed by another.
TRIP_DAYS: Final = 3
# A one-off lies this many usual spreads above the usual day, and twice as far as days that recur.
ONE_OFF_SPREADS: Final = 4.0
RECURRING: Final = (3, 42)  # times, within days
# A part is off on a day with under this share of its highest.
OFF_SHARE: Final = 0.05
# Days this many times the home's high ones, once they are over, are put down to the meter.
BYGONE: Final = (3.0, 4.5)
# An empty house is estimated from this many days, and the quietest hours of each.
AWAY_DAYS: Final = 28
QUIET_HOURS: Final = 6
# Fridges and pumps cycle, so an empty house averages a little more than its quietest hours.
EMPTY_OVER_QUIET: Final = 1.1

# --- Features ---

# A day counts toward its weekday's habit up to this share of the days around it.
LARGEST_SURPRISE: Final = 1.5
# The share of recent days whose weather must be known for a rule to have something to compare with.
KNOWN_WEATHER: Final = 0.2
# Of the curve that the network starts from. It is shown shorter and longer ones too.
PROFILE_HALF_LIFE_DAYS: Final = 10

# --- Weather ---

# The standard deviation of a forecast's error in a day's mean temperature, and in its sunshine.
WEATHER_ERROR_C: Final = 1.5
SUN_ERROR_SHARE: Final = 0.2
# Past the outer centres the effect goes on changing, but only this many term widths.
REACH: Final = 3.0
# Heating sets in below the first temperature and cooling above the second, over a few degrees.
BALANCE_C: Final = (15.0, 19.0)
BALANCE_WIDTH_C: Final = 2.0
# A building follows the air partly within hours and partly over a day: each share, and its hours.
LAGS: Final = ((0.7, 2.0), (0.3, 14.0))
# Long enough to hold a few changes of weather, short enough to follow the seasons.
RESPONSE_HALF_LIFE_DAYS: Final = 30
# A response is read from how a day differed from this many before it, which leaves the season out.
RESPONSE_BASE_DAYS: Final = 4
# The response to expect before any is seen, in mean hours: to a degree of heating, to one of
# cooling, and to 1 kW/m² of sun. Panels behind a net meter make the last far larger.
PLAUSIBLE_RESPONSE: Final = (0.04, 0.06, 0.4)
PLAUSIBLE_NET_RESPONSE: Final = (0.04, 0.06, 4.0)
# A new home's hours are taken to be as noisy as this many that stray by their own size.
NOISY_HOURS: Final = 6

# --- Fitting ---

# Every season twice, the older time counting half.
LEARNING_DAYS: Final = 730
HALF_LIFE_DAYS: Final = 365
ERROR_HALF_LIFE_DAYS: Final = 180
# With less of a day, its total is too much a guess to learn from.
MIN_EXAMPLE_HOURS: Final = 18
# Of reweighting.
ROUNDS: Final = 5
# Rows of unit spread that are imagined beside the real ones when the noise is estimated.
NOISE_ROWS: Final = 10
# Errors under this many spreads count squared and larger ones absolutely. Purely absolute errors
# would aim at the median day, which is a few percent below the mean.
SOFTNESS: Final = 0.9
# The correlation of neighbouring slopes: a home that heats at 5 °C probably does at -5 °C too.
SLOPES_ALIKE: Final = 0.6
# Panels behind a net meter follow the sun this many times more than any load does.
NET_SUN_FREEDOM: Final = 4.0
# The first day has nothing to be forecast from.
MIN_DAYS: Final = 2
# Classes cover every season once.
MAP_DAYS: Final = 365
# How long before a day begins its forecast is made. Other times take a blend, or the last.
HORIZONS_H: Final = (0, 12)
# The starter's class edges count for this many of the home's own days.
STARTER_EDGE_DAYS: Final = 7
# A day is left out of the classes if it lies this many times the width of the middle 70% of
# days beyond them, or if its hours vary less than this share of what most days' hours do.
FAR_OUT: Final = 2.5
STUCK_SHARE: Final = 0.02

# --- Issuing ---

# The belief, from 0 to 1, from which `seems_empty` is published.
CLEARLY_EMPTY: Final = 0.7
# The home's response to the weather is an estimate too, and one that is drawn toward none.
RESPONSE_DOUBT: Final = 1.2
# An empty house varies far less than one that is lived in.
AWAY_ERROR_SHARE: Final = 0.4
# An announced extra is taken to be right within about this share of itself.
EXTRA_DOUBT: Final = 0.2
# An extra that has not shown up by late evening cannot all be used in the minutes left.
LARGEST_EXTRA_KW: Final = 11.0
# The safety net goes by two of each weekday, and not by a handful of days.
JUDGED_DAYS: Final = 14
FEWEST_JUDGED_DAYS: Final = 5
# The model's error over the 7-day mean's, from which leaning starts and at which it is complete.
LOSING: Final = (1.1, 1.5)
# The same for the mean loss in standard errors, since one unlucky day can decide two weeks.
STEADILY: Final = (1.0, 2.5)
# A usual day lies in the middle half of these days, or within this share of their median.
RECENT_DAYS: Final = 28
USUAL_WITHIN: Final = 0.05
# An oven or a car says little about the hours after it, so a miss counts up to this many spreads.
LARGEST_MISS: Final = 2.5
# However quiet the morning, some of the forecast stays: a fridge goes on running.
DEEPEST_CUT: Final = 0.8
# A part whose readings end this much earlier than the house's is taken to be gone.
PART_SILENT_DAYS: Final = 14
# The next of these days lies between their lowest and highest four times in five.
RANGE_WEEKS: Final = 9
# The range shrinks as if the hours erred independently: with the root of what is left.
RANGE_NARROWING: Final = 0.5
# Behind a net meter it shrinks faster, since a cloudy day's hours err together.
NET_RANGE_NARROWING: Final = 0.7

// Bracketing and zooming with cubic interpolation, with the constants that PyTorch's L-BFGS uses.
#include "train/line_search.h"

#include <math.h>
#include <stdbool.h>

#define DECREASE 1e-4 // of the slope: what a step must gain
#define CURVATURE 0.9 // of the slope: what may be left of it
#define MARGIN 0.1    // of a bracket: how near to its ends a trial makes too little progress

// The minimum within [low, high] of the cubic through two points, or else the middle.
static double interpolate(line_point a, line_point b, double low, double high)
{
    if (a.step > b.step)
        return interpolate(b, a, low, high);
    double middle = (low + high) / 2;
    if (a.step == b.step || !isfinite(a.loss) || !isfinite(b.loss) || !isfinite(a.slope) ||
        !isfinite(b.slope))
        return middle;
    double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step);
    double square = bend * bend - a.slope * b.slope;
    if (square < 0)
        return middle;
    double divisor = b.slope - a.slope + 2 * sqrt(square);
    if (divisor == 0)
        return middle;
    double step = b.step - (b.step - a.step) * (b.slope + sqrt(square) - bend) / divisor;
    return fmin(fmax(step, low), high);
}

// A loss that is not finite counts as a step too far.
static line_point try_step(const line *along, double step)
{
    line_point point = along->evaluate(along->user, step);
    if (!isfinite(point.loss) || !isfinite(point.slope))
        point.loss = INFINITY;
    return point;
}

static bool gains_enough(const line *along, line_point point)
{
    return point.loss <= along->origin.loss + DECREASE * point.step * along->origin.slope;
}

static bool is_level(const line *along, line_point point)
{
    return fabs(point.slope) <= -CURVATURE * along->origin.slope;
}

// A trial may be near an end of the bracket, but not on it, and not twice in a row.
static double next_trial(line_point low, line_point high, bool *was_near)
{
    double left = fmin(low.step, high.step);
    double right = fmax(low.step, high.step);
    double margin = MARGIN * (right - left);
    double step = interpolate(low, high, left, right);
    bool is_near = fmin(right - step, step - left) < margin;
    bool moves = is_near && (*was_near || step >= right || step <= left);
    *was_near = is_near && !moves;
    if (!moves)
        return step;
    return right - step < step - left ? right - margin : left + margin;
}

static line_point zoom(const line *along, line_point a, line_point b, int32_t trials)
{
    line_point low = a.loss <= b.loss ? a : b;
    line_point high = a.loss <= b.loss ? b : a;
    bool was_near = false;
    for (; trials > 0 && fabs(high.step - low.step) >= along->shortest_step; trials--) {
        line_point point = try_step(along, next_trial(low, high, &was_near));
        if (point.loss >= low.loss) {
            high = point;
            continue;
        }
        if (gains_enough(along, point) && is_level(along, point))
            return point;
        if (!gains_enough(along, point) || point.slope * (high.step - low.step) >= 0)
            high = low;
        low = point;
    }
    return low;
}

line_point search_line(const line *along, double step)
{
    line_point previous = along->origin;
    line_point point = try_step(along, step);
    for (int32_t trial = 0; trial < along->trials; trial++) {
        bool too_far = !gains_enough(along, point) || (trial > 1 && point.loss >= previous.loss);
        if (!too_far && is_level(along, point))
            return point;
        if (too_far || point.slope >= 0)
            return zoom(along, previous, point, along->trials - trial);
        double least = point.step + 0.01 * (point.step - previous.step);
        step = interpolate(previous, point, least, 10 * point.step);
        previous = point;
        point = try_step(along, step);
    }
    return along->origin.loss <= point.loss ? along->origin : point;
}

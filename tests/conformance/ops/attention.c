// Attention, and the rotary embedding.
#include "families.h"
#include "harness/op.h"
#include "harness/philox.h"

#include <math.h>

enum { DROPOUT_SEED = 77, MASK = 3, BIAS, SEQUENCES };

// The operands are q, k, v, the mask, the bias and the sequences. Each element of the last
// stands for `stretch` positions.
static nn_tensor build_attention(const call *call, const nn_tensor *x)
{
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.mask = x[MASK];
    options.scale = option(call, "scale", NAN);
    options.causal = has_option(call->text, "causal");
    options.causal_offset = whole_option(call, "offset", 0);
    options.bias = x[BIAS];
    if (x[SEQUENCES].context) {
        nn_shape shape = nn_shape_of(x[SEQUENCES]);
        shape.sizes[shape.rank++] = whole_option(call, "stretch", 1);
        options.sequences = nn_flatten(nn_broadcast(nn_unsqueeze(x[SEQUENCES], -1), shape), -2, -1);
    }
    options.window = whole_option(call, "window", 0);
    options.soft_cap = option(call, "cap", 0);
    options.dropout = option(call, "dropout", 0);
    if (options.dropout > 0)
        nn_seed(call->nn, DROPOUT_SEED);
    return nn_attention(x[0], x[1], x[2], &options);
}

// The rows of k and v that one query sees, with the query's place among the scores.
typedef struct query {
    const double *q, *keys, *values;
    int64_t depth, key_count;
    int64_t first, end; // of the keys in sight
    cursor place;       // [..., H, Tq, Tk]
} query;

static int64_t sequence_at(array sequences, const query *self, int64_t position)
{
    cursor place = self->place;
    place.shape.rank = place.shape.rank > 3 ? place.shape.rank - 2 : 1;
    place.at[place.shape.rank - 1] = position;
    return (int64_t)value_at(sequences, &place);
}

static void find_keys_in_sight(query *self, const call *call, array sequences)
{
    int64_t own = self->place.at[self->place.shape.rank - 2];
    int64_t centre = own + whole_option(call, "offset", 0);
    int64_t window = whole_option(call, "window", 0);
    int64_t stretch = whole_option(call, "stretch", 1);
    self->first = window ? centre - window + 1 : 0;
    self->end = has_option(call->text, "causal") ? centre + 1
                : window                         ? centre + window
                                                 : self->key_count;
    for (int64_t j = 0; sequences.values && j < self->key_count; j++) {
        if (sequence_at(sequences, self, j / stretch) ==
            sequence_at(sequences, self, own / stretch))
            continue;
        self->first = j < own && j >= self->first ? j + 1 : self->first;
        self->end = j > own && j < self->end ? j : self->end;
    }
}

// The first draw after nn_seed has a count of zero.
static void drop_weights(const query *self, double probability, double *weights)
{
    for (int64_t j = 0; probability > 0 && j < self->key_count; j++) {
        int64_t n = self->place.flat * self->key_count + j;
        uint32_t word = philox((uint32_t[]){(uint32_t)(n / 4), 0, 0, 0},
                               (uint32_t[]){DROPOUT_SEED, 0}, (int)(n % 4));
        weights[j] =
            (word & 0xffffff) * 0x1p-24 < (float)probability ? 0 : weights[j] / (1 - probability);
    }
}

// Fills `weights` with a softmax. Returns the size of the sums that the scores are.
static double weigh(query *self, const array *x, double scale, double cap, double *weights)
{
    double top = -INFINITY;
    double size = 0;
    for (int64_t j = 0; j < self->key_count; j++) {
        double score = 0;
        double squares = 0;
        for (int64_t d = 0; d < self->depth; d++) {
            double term = scale * self->q[d] * self->keys[j * self->depth + d];
            score += term;
            squares += term * term;
        }
        score = cap > 0 ? cap * tanh(score / cap) : score;
        self->place.at[self->place.shape.rank - 1] = j;
        for (const array *mask = x + MASK; mask <= x + BIAS; mask++)
            if (mask->values)
                score += mask->dtype == NN_BOOL ? log(value_at(*mask, &self->place))
                                                : value_at(*mask, &self->place);
        weights[j] = j >= self->first && j < self->end ? score : -INFINITY;
        top = fmax(top, weights[j]);
        size = fmax(size, sqrt(squares));
    }
    double total = 0;
    for (int64_t j = 0; j < self->key_count; j++)
        total += weights[j] = weights[j] == -INFINITY ? 0 : exp(weights[j] - top);
    for (int64_t j = 0; total != 0 && j < self->key_count; j++)
        weights[j] /= total;
    return size;
}

static array attention_reference(const call *call, const array *x)
{
    int last = x->shape.rank - 1;
    int64_t depth = size_from_end(x[0], 1);
    int64_t queries = size_from_end(x[0], 2);
    int64_t keys = size_from_end(x[1], 2);
    int64_t width = size_from_end(x[2], 1);
    int64_t sharing = size_from_end(x[0], 3) / size_from_end(x[1], 3);
    double scale = option(call, "scale", 1 / sqrt((double)depth));
    nn_shape shape = x->shape;
    shape.sizes[last] = width;
    array y = new_sums(x->dtype, shape, depth + keys); // a sum for each score, and a sum of those
    y.truncated = true;
    double *weights = scratch((size_t)keys * sizeof *weights);
    shape.sizes[last] = 1;
    FOR_EACH(place, shape)
    {
        int64_t first_key = place.flat / queries / sharing * keys;
        query row = {x[0].values + place.flat * depth,
                     x[1].values + first_key * depth,
                     x[2].values + first_key * width,
                     depth,
                     keys,
                     .place = place};
        find_keys_in_sight(&row, call, x[SEQUENCES]);
        double size = weigh(&row, x, scale, option(call, "cap", 0), weights);
        drop_weights(&row, option(call, "dropout", 0), weights);
        for (int64_t i = place.flat * width, d = 0; d < width; i++, d++) {
            add_products(y, i, weights, 1, row.values + d, width, keys);
            allow_rounding(y, i, y.magnitudes[i]); // matrix units take the weights rounded
            y.allowances[i] += rough_error(size) * y.magnitudes[i];
            y.magnitudes[i] *= fmax(1, size / 2); // exp turns a score's error into a relative one
        }
    }
    return y;
}

static nn_tensor build_rotary(const call *call, const nn_tensor *x)
{
    return nn_rotary(x[0], whole_option(call, "first", 0), option(call, "base", 10000),
                     has_option(call->text, "interleaved"));
}

static array rotary_reference(const call *call, const array *x)
{
    bool interleaved = has_option(call->text, "interleaved");
    int64_t pairs = size_from_end(x[0], 1) / 2;
    array y = new_formulas(x->dtype, x->shape);
    for (int64_t n = 0; n < y.count / 2; n++) {
        int64_t row = n / pairs;
        int64_t pair = n % pairs;
        int64_t i = 2 * row * pairs + (interleaved ? 2 * pair : pair);
        int64_t j = i + (interleaved ? 1 : pairs);
        double angle = (double)(whole_option(call, "first", 0) + row % size_from_end(x[0], 2)) *
                       pow(option(call, "base", 10000), -(double)pair / (double)pairs);
        y.values[i] = x->values[i] * cos(angle) - x->values[j] * sin(angle);
        y.values[j] = x->values[j] * cos(angle) + x->values[i] * sin(angle);
        y.magnitudes[i] = y.magnitudes[j] = hypot(x->values[i], x->values[j]) * (1 + angle);
    }
    return y;
}

static nn_tensor build_rotate_pairs(const call *call, const nn_tensor *x)
{
    return nn_rotate_pairs(x[0], x[1], x[2], has_option(call->text, "interleaved"));
}

// The tables have the shape of the last axes of the pairs.
static array rotate_pairs_reference(const call *call, const array *x)
{
    bool interleaved = has_option(call->text, "interleaved");
    int64_t pairs = size_from_end(x[0], 1) / 2;
    array y = new_formulas(x->dtype, x->shape);
    for (int64_t n = 0; n < y.count / 2; n++) {
        int64_t i = interleaved ? 2 * n : n + n / pairs * pairs;
        int64_t j = i + (interleaved ? 1 : pairs);
        double a = x->values[i];
        double b = x->values[j];
        double cosine = x[1].values[n % x[1].count];
        double sine = x[2].values[n % x[2].count];
        y.values[i] = a * cosine - b * sine;
        y.values[j] = b * cosine + a * sine;
        y.magnitudes[i] = y.magnitudes[j] = hypot(a, b) * hypot(cosine, sine);
    }
    return y;
}

static const char *const attention_calls[] = {
    "2x2x3x4 2x2x5x4 2x2x5x3", "3x4 5x4 5x2 scale=0.3", "2x4x3 2x4x3 2x4x3 causal",
    "1x4x3x2 1x2x5x2 1x2x5x2 causal offset=2", "1x2x3x4 1x2x5x4 1x2x5x4 3x5",
    "2x2x3x2 2x1x4x2 2x1x4x2 2x1x1x4:bool=1,0,1,1,0", "1x1 1x1 1x1", "0x2x3x4 0x2x3x4 0x2x3x4",
    "1x3x2 1x2x2 1x2x2 3x2:bool=1,1,0,0,0,1", "1x4x8 1x3x8 1x3x8 causal offset=-2",
    "2x2x1x3x4 2x2x1x2x4 2x2x1x2x4",
    // Queries, keys and head sizes around the edges of tiles.
    "**1x2x17x16 1x2x19x16 1x2x19x16", "1x2x33x32 1x2x33x32 1x2x33x32 causal",
    "1x2x64x64 1x2x64x64 1x2x64x64 causal", "1x1x65x24 1x1x129x24 1x1x129x40",
    "1x4x1x32 1x2x70x32 1x2x70x32 causal offset=69", "1x2x35x7 1x2x67x7 1x2x67x5 35x67:bool",
    "1x1x31x128 1x1x37x128 1x1x37x128", "1x1x9x200 1x1x11x200 1x1x11x136",
    "1x1x70x16:-6~6 1x1x150x16:-6~6 1x1x150x16", "1x2x40x16 1x2x40x16 1x2x40x16 causal offset=-35",
    // Several tiles each way.
    "2x4x128x32 2x4x128x32 2x4x128x32 causal", "1x4x131x64 1x2x259x64 1x2x259x64 causal offset=128",
    "2x2x130x48 2x2x97x48 2x2x97x48 2x1x130x97",
    "1x1x300x16 1x1x521x16 1x1x521x16 1x521:bool large",
    // A second mask, and biases that batches, heads, queries or keys share.
    "2x2x3x2 2x2x4x2 2x2x4x2 2x1x1x4:bool=1,0,1,1,0 2x3x4", "3x2x3x2 3x1x4x2 3x1x4x2 3x1x3x1 1x4",
    "2x3x2x3x2 2x3x2x3x2 2x3x2x3x2 3x1x3x3 2x3x3",
    "3x2x49x32 3x2x49x32 3x2x49x32 3x1x49x49:bool 2x49x49",
    "2x2x70x16 2x1x70x16 2x1x70x16 none 2x70x70 causal window=20",
    "4x32x256x8 4x32x3x8 4x32x3x8 none 32x256x3",
    // Windows.
    "1x5x2 1x5x2 1x5x2 causal window=2", "1x4x2 1x6x2 1x6x2 window=2 offset=1",
    "1x3x2 1x3x2 1x3x2 window=1 offset=2", "1x2x200x16 1x1x200x16 1x1x200x16 causal window=70",
    "1x1x150x32 1x1x290x32 1x1x290x32 window=33 offset=101",
    "1x1x400x16 1x1x400x16 1x1x400x16 window=170 large",
    // Packed sequences.
    "2x1x5x2 2x1x5x2 2x1x5x2 none none 2x5:i32=0,0,1,1,1,7,3,3,7,7",
    "1x1x2 1x1x2 1x1x2 none none 1:i32=4",
    "2x6x2 2x6x2 2x6x2 none none 6:i32=1,1,1,1,2,2 causal window=3",
    "2x2x150x16 2x1x150x16 2x1x150x16 none none 2x6:i32=0,0,0,0,1,2,5,6,6,6,6,6 stretch=25 causal",
    "2x1x301x16 2x1x301x16 2x1x301x16 none none 2x7:i32=0,1,1,1,1,2,3,4,4 stretch=43 large",
    "2x1x70x16 2x1x70x16 2x1x70x16 none none 2x70:i32:0~2",
    // A soft cap, dropout, and both with all the rest.
    "2x3x4 2x5x4 2x5x2 cap=0.7", "1x2x70x32:-3~3 1x2x70x32:-3~3 1x2x70x32 70x70 cap=5 causal",
    "1x1x40x16 1x1x40x16 1x1x40x16 cap=1e6 scale=-0.5", "1x1x70x16 1x1x200x16 1x1x200x16 scale=0",
    "2x3x4 2x5x4 2x5x2 dropout=0.3", "1x3x2 1x4x2 1x4x2 dropout=1",
    "2x2x70x32 2x1x136x32 2x1x136x32 dropout=0.1",
    "1x2x131x16 1x2x131x16 1x2x131x16 dropout=0.5 causal window=90",
    "2x2x39x16 2x1x39x16 2x1x39x16 2x1x1x39:bool 2x39x39 3:i32=0,0,1 stretch=13 cap=2 dropout=0.2",
    // Long enough for the largest tiles, and for f32 to be split for the matrix units.
    "3x90x33x8 3x45x520x8 3x45x520x8 causal offset=487 large",
    "1x4x530x64 1x1x530x64 1x1x530x64 causal large",
    "1x2x520x128 1x2x520x128 1x2x520x128 1x520:bool window=100 dropout=0.1 large",
    "1x4x530x64 1x1x530x64 1x1x530x64:f32=1,inf,-2,1e30,-inf,3,1e-30,0.5 values once large",
    "1x3x8 1x20x8 1x20x8:f32=1,inf,-2,1e30,-inf,3,1e-30,0.5 values once",
    "3x24x200x16 3x8x200x16 3x8x200x16 causal",
    // Many short sequences, which a CPU takes a vector of batches at a time.
    "35x2x9x13 35x2x9x13 35x2x9x13", "32x4x5x3 32x2x7x3 32x2x7x17 causal offset=-1 window=3",
    "31x2x4x8 31x1x5x8 31x1x5x8 31x1x1x5:bool cap=2 dropout=0.2",
    "32x2x2x4 32x2x3x4 32x2x3x4 32x2x2x3:bool 2x2x3", "16x1x1x1 16x1x1x1 16x1x1x1",
    "200x3x6x16 200x3x6x16 200x3x6x16 6x6:bool large",
    // Wide heads.
    "1x2x40x256 1x1x70x256 1x1x70x256 causal offset=30", "1x1x33x192 1x1x35x192 1x1x35x128",
    "1x1x20x72 1x1x33x72 1x1x33x320 20x33 dropout=0.2", NULL};

static const op_row rows[] = {
    // On matrix units a gradient's terms are rounded as the result, the weights and the scores'
    // gradient are.
    {"attention", build_attention, attention_reference, FLOATS, 2, 4, attention_calls, "attention",
     .spreads_nan = true, .gradient_roundings = 3, .gradient_cancels = true},
    {"rotary", build_rotary, rotary_reference, FLOATS, 2, 4,
     CALLS("2x3x4", "5x6 first=7 base=100 interleaved", "1x2x33x16 first=100")},
    {"rotate_pairs", build_rotate_pairs, rotate_pairs_reference, FLOATS, 2, 4,
     CALLS("2x3x4 3x2 3x2", "5x6 3 5x3 interleaved", "3x37x16 37x8 37x8", "2x19x80 19x40 19x40",
           "2x21x64 21x32 21x32", "2x23x22 23x11 23x11 interleaved",
           "2x9x128 9x64 9x64 interleaved")},
};

void add_attention_cases(void)
{
    add_ops("attention", rows, COUNT(rows));
}

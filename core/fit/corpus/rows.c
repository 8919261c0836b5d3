// Cuts samples into pieces that fit in a row, holds some out, and packs the pieces for an epoch.
#include "fit/corpus/corpus.h"

#include "base/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    LENGTH_MULTIPLE = 64, // of the tiles of products and of attention
    HELD_OUT_ONE_IN = 20,
    MOST_HELD_OUT = 500,
    IGNORED_TARGET = -100,
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

// The numbers below `count`, in an order that the state decides.
static void shuffle(int32_t *numbers, int32_t count, uint64_t state)
{
    for (int32_t i = 0; i < count; i++) {
        uint64_t other = next_random(&state) % ((uint64_t)i + 1);
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
}

// ---- Pieces -------------------------------------------------------------------------------------

static int32_t fitting_length(const nn_corpus *corpus)
{
    int64_t longest = 0;
    for (int32_t i = 0; i < corpus->samples.count; i++)
        if (corpus->samples.items[i].count - 1 > longest)
            longest = corpus->samples.items[i].count - 1;
    int64_t rounded = (longest + LENGTH_MULTIPLE - 1) / LENGTH_MULTIPLE * LENGTH_MULTIPLE;
    return (int32_t)least(rounded, corpus->options.max_length);
}

// Each piece starts where the loss of the one before ended. A text's pieces overlap by no more than
// they must. Those of a conversation keep at least half a row of what leads up to their answers.
static bool cut_sample(nn_corpus *corpus, token_run sample, corpus_part *into)
{
    const bool *counted = corpus->counted + sample.start;
    int64_t length = corpus->options.length, count = sample.count;
    while (!counted[count - 1])
        count--;
    bool has_begin = corpus->ids[sample.start] == corpus->begin_token;
    bool all_count = !memchr(counted + 1, false, (size_t)count - 1);
    int64_t context = all_count ? 1 + has_begin : length / 2;
    bool skips = false;
    for (int64_t first = 1, end = 0; end < count; first = end) {
        while (!counted[first])
            first++;
        int64_t start = first <= length ? 0 : first - context;
        if (start && !all_count) // the last piece has room for more
            start = least(start, count - 1 - length);
        skips |= start + has_begin > end + !end * has_begin;
        end = least(start + length + 1, count);
        token_run piece = sample;
        piece.start += start;
        piece.count = end - start;
        piece.context = first - start;
        piece.restarts = has_begin && start;
        while (!counted[start + piece.count - 1])
            piece.count--;
        if (!PUSH(&corpus->to, into->pieces, piece))
            return false;
    }
    if (count > length + 1 && !corpus->is_plain)
        note_incident(&corpus->cut, sample.line);
    if (skips)
        note_incident(&corpus->out_of_reach, sample.line);
    return true;
}

// Every piece starts among those for training.
static bool cut_samples(nn_corpus *corpus)
{
    corpus_part *all = &corpus->parts[NN_CORPUS_TRAINING];
    for (int32_t i = 0; i < corpus->samples.count; i++) {
        corpus->samples.items[i].sample = i;
        if (!cut_sample(corpus, corpus->samples.items[i], all))
            return false;
    }
    if (!corpus->is_plain)
        return true;
    corpus->samples.count = 0;
    for (int32_t i = 0; i < all->pieces.count; i++) {
        all->pieces.items[i].sample = i;
        if (!PUSH(&corpus->to, corpus->samples, all->pieces.items[i]))
            return false;
    }
    return true;
}

// A sample's pieces stay together.
static bool hold_out(nn_corpus *corpus)
{
    corpus_part *training = &corpus->parts[NN_CORPUS_TRAINING];
    corpus_part *validation = &corpus->parts[NN_CORPUS_VALIDATION];
    int32_t count = corpus->samples.count;
    double share = corpus->options.validation;
    validation->samples = share < 0 ? least(count / HELD_OUT_ONE_IN, MOST_HELD_OUT)
                                    : llround(fmax(share * count, share > 0));
    training->samples = count - validation->samples;
    if (!training->samples)
        return BAD_ARGUMENT(&corpus->to,
                            "holding out %g of %d leaves no sample to train on (see --validation)",
                            share, count);
    int32_t *places = allocate(&corpus->to, (size_t)count, sizeof *places);
    if (!places)
        return false;
    shuffle(places, count, corpus->options.seed);
    int32_t kept = 0;
    bool good = true;
    for (int32_t i = 0; good && i < training->pieces.count; i++) {
        token_run piece = training->pieces.items[i];
        if (places[piece.sample] < validation->samples)
            good = PUSH(&corpus->to, validation->pieces, piece);
        else
            training->pieces.items[kept++] = piece;
    }
    training->pieces.count = kept;
    free(places);
    return good;
}

// ---- Packing ------------------------------------------------------------------------------------

// The pieces that are left, as a list for each number of places that one takes.
typedef struct shelves {
    int32_t *first;   // [length + 1]; -1: none
    int32_t *next;    // [pieces]
    int32_t *shorter; // [length + 1]: where to look once a list is empty
} shelves;

// The most places, up to `room`, that a piece which is left takes; 0 if there is none.
static int32_t longest_within(const shelves *left, int32_t room)
{
    int32_t found = room;
    while (found && left->first[found] < 0)
        found = left->shorter[found];
    for (int32_t next; room != found; room = next) {
        next = left->shorter[room];
        left->shorter[room] = found;
    }
    return found;
}

// A row takes the longest piece that still fits, again and again. Only the choice among pieces of
// one length is random, so every epoch has as many rows.
static bool pack(nn_corpus *corpus, corpus_part *part, int64_t epoch)
{
    int32_t length = corpus->options.length, count = part->pieces.count;
    int32_t *memory =
        allocate(&corpus->to, 2 * ((size_t)length + 1) + (size_t)count, sizeof *memory);
    if (!memory)
        return false;
    shelves left = {memory, memory + 2 * (length + 1), memory + length + 1};
    for (int32_t places = 0; places <= length; places++) {
        left.first[places] = -1;
        left.shorter[places] = places - 1;
    }
    uint64_t state = hash_mix(hash_mix(1, corpus->options.seed), (uint64_t)epoch);
    shuffle(part->order, count, next_random(&state));
    for (int32_t i = 0; i < count; i++) {
        int32_t piece = part->order[i], *first = &left.first[part->pieces.items[piece].count - 1];
        left.next[piece] = *first;
        *first = piece;
    }
    part->row_count = 0;
    for (int32_t placed = 0; placed < count; part->starts[++part->row_count] = placed)
        for (int32_t room = length, places; (places = longest_within(&left, room));
             room -= places) {
            part->order[placed++] = left.first[places];
            left.first[places] = left.next[left.first[places]];
        }
    shuffle(part->rows, part->row_count, next_random(&state));
    part->epoch = epoch;
    free(memory);
    return true;
}

static bool prepare_part(nn_corpus *corpus, corpus_part *part)
{
    size_t count = (size_t)part->pieces.count;
    for (size_t i = 0; i < count; i++) {
        token_run piece = part->pieces.items[i];
        part->tokens += piece.count - 1;
        for (int64_t k = piece.context; k < piece.count; k++)
            part->loss_tokens += corpus->counted[piece.start + k];
    }
    if (!(part->order = allocate(&corpus->to, 3 * count + 1, sizeof *part->order)))
        return false;
    part->rows = part->order + count;
    part->starts = part->rows + count;
    return pack(corpus, part, 0);
}

bool arrange_corpus(nn_corpus *corpus)
{
    if (!corpus->options.length)
        corpus->options.length = fitting_length(corpus);
    return cut_samples(corpus) && hold_out(corpus) &&
           prepare_part(corpus, &corpus->parts[NN_CORPUS_TRAINING]) &&
           prepare_part(corpus, &corpus->parts[NN_CORPUS_VALIDATION]);
}

// ---- Rows ---------------------------------------------------------------------------------------

typedef struct batch {
    int32_t *ids, *targets, *positions, *sequences;
    int64_t tokens, loss_tokens;
} batch;

// Fills the places from `at` on. `row` is -1 for one of padding alone.
static void fill_row(const nn_corpus *corpus, const corpus_part *part, int32_t row, batch *into,
                     size_t at)
{
    size_t end = at + (size_t)corpus->options.length;
    int32_t sequence = 0, count = row < 0 ? 0 : part->starts[row + 1] - part->starts[row];
    for (; sequence < count; sequence++) {
        token_run piece = part->pieces.items[part->order[part->starts[row] + sequence]];
        const int32_t *ids = corpus->ids + piece.start;
        for (int32_t i = 0; i + 1 < piece.count; i++, at++) {
            bool counts = i + 1 >= piece.context && corpus->counted[piece.start + i + 1];
            into->ids[at] = piece.restarts && !i ? corpus->begin_token : ids[i];
            into->targets[at] = counts ? ids[i + 1] : IGNORED_TARGET;
            into->positions[at] = i;
            into->sequences[at] = sequence;
            into->loss_tokens += counts;
        }
        into->tokens += piece.count - 1;
    }
    for (int32_t i = 0; at < end; i++, at++) {
        into->ids[at] = 0;
        into->targets[at] = IGNORED_TARGET;
        into->positions[at] = i;
        into->sequences[at] = sequence;
    }
}

static bool give_rows(nn_corpus *corpus, nn_corpus_part which, int64_t epoch, int64_t first,
                      int64_t count, nn_token_rows *rows)
{
    const reporter *to = &corpus->to;
    size_t length = (size_t)corpus->options.length;
    if ((unsigned)which >= CORPUS_PARTS || epoch < 0 || first < 0 || count < 1 ||
        count > INT32_MAX / (int64_t)length)
        return BAD_ARGUMENT(
            to, "cannot give %" PRId64 " rows from row %" PRId64 " of epoch %" PRId64 " of part %d",
            count, first, epoch, (int)which);
    corpus_part *part = &corpus->parts[which];
    size_t places = (size_t)count * length;
    if ((which == NN_CORPUS_TRAINING && epoch != part->epoch && !pack(corpus, part, epoch)) ||
        !RESERVE(to, corpus->batch, corpus->batch_capacity, 4 * places))
        return false;
    int32_t *memory = corpus->batch;
    batch all = {memory, memory + places, memory + 2 * places, memory + 3 * places, 0, 0};
    for (int64_t i = 0; i < count; i++)
        fill_row(corpus, part, first < part->row_count - i ? part->rows[first + i] : -1, &all,
                 (size_t)i * length);
    *rows = (nn_token_rows){sizeof *rows,  all.ids,    all.targets,    all.positions,
                            all.sequences, all.tokens, all.loss_tokens};
    return true;
}

nn_status nn_corpus_rows(nn_corpus *corpus, nn_corpus_part part, int64_t epoch, int64_t first,
                         int64_t count, nn_token_rows *rows, size_t size)
{
    nn_token_rows result = {0};
    if (corpus && !nn_failed(corpus->to.nn))
        give_rows(corpus, part, epoch, first, count, &result);
    sized_write(rows, size, &result, sizeof result);
    return STATUS_OF(corpus);
}

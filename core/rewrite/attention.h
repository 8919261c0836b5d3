// The row that finds attention, and how it reads the masks.
#ifndef REWRITE_ATTENTION_H
#define REWRITE_ATTENTION_H

#include "rewrite/pattern.h"

extern const pattern spelled_attention;
bool is_attention(const match *m);
nn_tensor as_attention(match *m);

// A score that is lowered by this much gets no weight, if its query sees another key.
#define LEAST_HIDING 1e4
#define SWALLOWING 1e30 // rounding leaves nothing of a score that is added to it

// The elements (i, j) with first <= j - i <= last.
typedef struct band {
    int64_t first;
    int64_t last;
} band;

#define EVERYWHERE ((band){INT32_MIN, INT32_MAX})

static inline band overlap(band a, band b)
{
    return (band){a.first > b.first ? a.first : b.first, a.last < b.last ? a.last : b.last};
}

static inline bool is_everywhere(band self, const nn_shape *scores)
{
    return self.first <= 1 - size_from_end(scores, 2) && self.last >= size_from_end(scores, 1) - 1;
}

static inline bool have_same_matrices(const nn_shape *a, const nn_shape *b)
{
    return size_from_end(a, 1) == size_from_end(b, 1) && size_from_end(a, 2) == size_from_end(b, 2);
}

// Something that is added to the scores. Its tensors have size 1 wherever they would only repeat.
typedef struct score_term {
    nn_tensor values;
    bool is_learned;
    bool is_finite; // as far as is known
    // The rest is for a term that is `fill` where it hides a key, and else 0.
    double fill; // 0 for any other term
    band band;
    nn_tensor shown; // bool, within the band; NN_NO_TENSOR for all of it
} score_term;

enum { MOST_SCORE_TERMS = 8 };

typedef struct score_terms {
    nn_shape scores; // to which they broadcast
    int32_t count;
    score_term items[MOST_SCORE_TERMS];
} score_terms;

// Each takes a node that has the scores' elements. The first appends the terms of that sum, and
// leaves room for `spare` more. The second appends one that hides where the node is not `shows`.
void add_score_terms(match *m, node *sum, int32_t spare, score_terms *terms);
void add_hiding_term(match *m, node *condition, bool shows, double fill, score_terms *terms);

#endif

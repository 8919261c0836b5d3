// The row of the table that adds a thin product inside a deep one.
#ifndef REWRITE_PAIRS_H
#define REWRITE_PAIRS_H

#include "rewrite/pattern.h"

extern const pattern deep_plus_thin;
bool is_pair(const match *m);
nn_tensor as_pair(match *m);

#endif

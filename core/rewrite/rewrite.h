// Rewrites: faster ways to compute what a program spells out.
#ifndef REWRITE_REWRITE_H
#define REWRITE_REWRITE_H

#include "graph/node.h"

// From now on, a new node that ends a row's pattern gets the row's replacement as its shortcut.
void rewrites_enable(nn_context *nn);

// An alias whose attributes are the serials of the nodes that a rewrite bypasses. One is each
// shortcut, and another marks each gradient that has flowed through it.
extern const op_def op_shortcut;

#endif

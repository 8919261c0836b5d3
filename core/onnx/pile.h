// Blocks of memory that are all freed together.
#ifndef ONNX_PILE_H
#define ONNX_PILE_H

#include "formats/support/report.h"

typedef struct pile {
    const reporter *to;
    struct pile_block *newest;
} pile;

// Each gives NULL only on failure.
void *pile_take(pile *self, size_t count, size_t item_bytes); // zeroed
void *pile_copy(pile *self, const void *items, size_t count, size_t item_bytes);
char *pile_print(pile *self, const char *format, ...) PRINTF_LIKE(2, 3);

void pile_free(pile *self);

#endif

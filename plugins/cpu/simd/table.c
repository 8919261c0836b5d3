// The routines of one instruction set at one width.
#include "vector.h"

extern const element_routines NAMED(elements);
extern element_loop *const NAMED(functions)[OPCODE_COUNT];
extern random_loop NAMED(random);
extern const block_routines NAMED(blocks);
extern const product_routines NAMED(products);
extern const row_routines NAMED(rows);
extern const image_routines NAMED(images);
extern const winograd_routines NAMED(winograd);

const routines NAMED(routines) = {.bytes = sizeof(real),
                                  .elements = &NAMED(elements),
                                  .functions = NAMED(functions),
                                  .random = NAMED(random),
                                  .blocks = &NAMED(blocks),
                                  .products = &NAMED(products),
                                  .rows = &NAMED(rows),
                                  .images = BY_WIDTH(&NAMED(images), NULL),
                                  .winograd = BY_WIDTH(&NAMED(winograd), NULL)};

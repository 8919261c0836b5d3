// A fixed set of texts, each with a number, for finding all that start at some place.
#ifndef TEXT_TOKENIZER_TRIE_H
#define TEXT_TOKENIZER_TRIE_H

#include "formats/support/text.h"

typedef struct trie_key {
    span text;
    int32_t value; // not negative
} trie_key;

// A node's children are neighbours, in the order of their bytes.
typedef struct trie_node {
    int32_t value; // -1 if no key ends here
    int32_t first_child;
    int32_t child_count;
} trie_node;

enum { TRIE_NOWHERE = 0, TRIE_ROOT = 1 }; // the first has no value and no children

typedef struct trie {
    trie_node *nodes;
    uint8_t *labels;    // the byte that leads to each node
    int32_t first[256]; // the root's children, which are many
} trie;

// Sorts the keys. Of equal ones, the highest value stays. The region holds the result.
bool trie_build(const reporter *to, region *store, trie *self, trie_key *keys, size_t count);

static inline int32_t trie_step(const trie *self, int32_t node, char byte)
{
    if (node == TRIE_ROOT)
        return self->first[(uint8_t)byte];
    const trie_node *from = &self->nodes[node];
    const uint8_t *found =
        memchr(self->labels + from->first_child, (uint8_t)byte, (size_t)from->child_count);
    return found ? (int32_t)(found - self->labels) : TRIE_NOWHERE;
}

static inline int32_t trie_walk(const trie *self, int32_t node, span text)
{
    for (size_t i = 0; i < text.length && node; i++)
        node = trie_step(self, node, text.text[i]);
    return node;
}

// -1 if it is no key.
static inline int32_t trie_find(const trie *self, span text)
{
    return self->nodes[trie_walk(self, TRIE_ROOT, text)].value;
}

#endif

// Builds a trie from sorted keys, a level at a time.
#include "text/tokenizer/trie.h"

#include <stdlib.h>

// The keys below a node, which share their first `depth` bytes.
typedef struct branch {
    uint32_t first;
    uint32_t end;
    uint32_t depth;
} branch;

static int compare_keys(const void *left, const void *right)
{
    const trie_key *a = left;
    const trie_key *b = right;
    size_t at = common_start(a->text, b->text);
    int a_byte = at < a->text.length ? (uint8_t)a->text.text[at] : -1;
    int b_byte = at < b->text.length ? (uint8_t)b->text.text[at] : -1;
    return a_byte != b_byte ? a_byte - b_byte : a->value - b->value;
}

static void fill_nodes(trie *self, const trie_key *keys, branch *branches)
{
    int32_t used = TRIE_ROOT + 1;
    for (int32_t index = TRIE_NOWHERE; index < used; index++) {
        branch rest = branches[index];
        trie_node *node = &self->nodes[index];
        *node = (trie_node){.value = -1, .first_child = used};
        while (rest.first < rest.end && keys[rest.first].text.length == rest.depth)
            node->value = keys[rest.first++].value;
        while (rest.first < rest.end) {
            uint32_t first = rest.first;
            char byte = keys[first].text.text[rest.depth];
            while (rest.first < rest.end && keys[rest.first].text.text[rest.depth] == byte)
                rest.first++;
            if (index == TRIE_ROOT)
                self->first[(uint8_t)byte] = used;
            self->labels[used] = (uint8_t)byte;
            branches[used++] = (branch){first, rest.first, rest.depth + 1};
            node->child_count++;
        }
    }
}

bool trie_build(const reporter *to, region *store, trie *self, trie_key *keys, size_t count)
{
    qsort(keys, count, sizeof *keys, compare_keys);
    size_t nodes = TRIE_ROOT + 1;
    for (size_t i = 0; i < count; i++)
        nodes += keys[i].text.length - (i ? common_start(keys[i - 1].text, keys[i].text) : 0);
    if (nodes > INT32_MAX)
        return BAD_FILE(to, "the tokens take more than 2 GiB");
    *self = (trie){.nodes = region_allocate(store, nodes, sizeof *self->nodes),
                   .labels = region_allocate(store, nodes, sizeof *self->labels)};
    branch *branches = self->nodes && self->labels ? allocate(to, nodes, sizeof *branches) : NULL;
    if (!branches)
        return false;
    branches[TRIE_ROOT].end = (uint32_t)count;
    fill_nodes(self, keys, branches);
    free(branches);
    return true;
}

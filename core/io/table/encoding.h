// Brings a file of text into UTF-8.
#ifndef IO_TABLE_ENCODING_H
#define IO_TABLE_ENCODING_H

#include "support/spool.h"
#include "support/text.h"

// `encoding` is one of iconv's names, or NULL to detect it. If that took a guess, `guessed` is set
// to the name. A byte-order mark stays, as that of UTF-8.
bool convert_to_utf8(const reporter *to, spool *file, const char *encoding, short_text *guessed);

#endif

# Writes the file INPUT to OUTPUT as the C string SYMBOL. Run with cmake -P.
file(READ ${INPUT} content HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," content "${content}")
file(WRITE ${OUTPUT} "const char ${SYMBOL}[] = {${content} 0};\n")

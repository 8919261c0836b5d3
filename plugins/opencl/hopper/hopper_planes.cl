// Splits factor b of an f32 product into $PLANES planes of bf16, for hopper_product.cl.
//
// They keep b's order: for each batch they have $plane_rows rows, which are lines if $ALONG_b, and
// else values of k. A row is pieces of 64 elements, padded with zeros, and a piece has all its planes
// side by side. The product's tiles start at whole pieces.
int $locate_in_planes(int batch, int line, int k)
{
    int row = batch * $plane_rows + ($ALONG_b ? line : k);
    int column = $ALONG_b ? k : line;
    return (row * $pieces + (column >> 6)) * (64 * $PLANES) + (column & 63);
}

#section fill
float $element_of_b(int batch, int line, int k)
{
    int at = $locate_b(batch, line, k);
    return at != OUTSIDE && line < $lines_b && k < $depth_of(batch) ? $load_b(at) : 0.0f;
}

// A thread owns four neighbours in a row. $VECTORS says that one load can fetch them.
void $element(int index)
{
    int all_rows = quotient(index >> 4, $by_pieces);
    int batch = quotient(all_rows, $by_plane_rows);
    int row = all_rows - batch * $plane_rows;
    int column = 4 * (index - all_rows * $pieces * 16);
    int line = $ALONG_b ? row : column;
    int k = $ALONG_b ? column : row;
#if $VECTORS
    int at = $locate_b(batch, line, k);
    vec4 four = vec4(0.0f, 0.0f, 0.0f, 0.0f);
    if (at != OUTSIDE && line < $lines_b && k < $depth_of(batch))
        four = $load4_b(at);
#else
    float each[4];
    UNROLL for (int i = 0; i < 4; i++)
        each[i] = $element_of_b(batch, line + i * !$ALONG_b, k + i * $ALONG_b);
    vec4 four = vec4(each[0], each[1], each[2], each[3]);
#endif
    split_parts parts = split_any(four, $PLANES);
    UNROLL for (int plane = 0; plane < $PLANES; plane++)
        ELEMENT($planes_buffer, uvec2, uint($planes_offset + $locate_in_planes(batch, line, k) + 64 * plane) >> 2) = parts.plane[plane];
}

#include "mpi-shim/pml/buffer.h"

uint16_t pml_plain_flag;

bool pml_is_plain(struct pml_buffer buffer) {
    if (pml_length(buffer) == 0) {
        return true;
    }
    const uint16_t flags = buffer.type->super.flags;
    const bool is_one_piece = (flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 ||
                              ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 && buffer.count == 1);
    return is_one_piece && !tl_mpi_is_on_device(pml_first_byte(buffer));
}

/* Returns where the convertor then stands: for packing, at the start of the element that holds `offset`.
 * Open MPI loses its place when it moves on from inside an element, so each jump starts from the beginning.
 */
static size_t seek(opal_convertor_t* convertor, size_t offset) {
    if (convertor->bConverted != offset) {
        size_t beginning = 0;
        opal_convertor_set_position(convertor, &beginning);
        opal_convertor_set_position(convertor, &offset);
    }
    return offset;
}

static size_t pack_whole_elements(opal_convertor_t* convertor, void* bytes, size_t capacity) {
    struct iovec piece = {.iov_base = bytes, .iov_len = capacity};
    uint32_t pieces = 1;
    size_t packed = capacity;
    opal_convertor_pack(convertor, &piece, &pieces, &packed);
    return packed;
}

static size_t take_from_carry(const struct pml_stream* stream, uint64_t offset, void* bytes, size_t length) {
    const uint64_t skipped = offset - stream->carry_offset;
    if (offset < stream->carry_offset || skipped >= stream->carry_length) {
        return 0;
    }
    const size_t rest = stream->carry_length - skipped;
    const size_t taken = rest < length ? rest : length;
    memcpy(bytes, stream->carry + skipped, taken);
    return taken;
}

/* Packs at least one byte. */
static size_t pack_some(struct pml_stream* stream, uint64_t offset, void* bytes, size_t length) {
    size_t packed = take_from_carry(stream, offset, bytes, length);
    if (packed > 0) {
        return packed;
    }
    const size_t position = seek(&stream->convertor, offset);
    if (position == offset && (packed = pack_whole_elements(&stream->convertor, bytes, length)) > 0) {
        return packed;
    }
    stream->carry_offset = position;
    stream->carry_length = pack_whole_elements(&stream->convertor, stream->carry, sizeof stream->carry);
    return take_from_carry(stream, offset, bytes, length);
}

static void pack(void* state, uint64_t offset, void* bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        done += pack_some(state, offset + done, (char*)bytes + done, length - done);
    }
}

/* Unpacking takes parts of elements by itself. */
static void unpack(void* state, uint64_t offset, void* bytes, size_t length) {
    struct pml_stream* stream = state;
    seek(&stream->convertor, offset);
    struct iovec piece = {.iov_base = bytes, .iov_len = length};
    uint32_t pieces = 1;
    opal_convertor_unpack(&stream->convertor, &piece, &pieces, &length);
}

/* Open MPI overruns its stack when it unpacks part of an element of more than 16 bytes. So such an element is
 * read from the buffer, patched, and unpacked whole. */
static void unpack_wide_elements(void* state, uint64_t offset, void* bytes, size_t length) {
    struct pml_stream* stream = state;
    const struct pml_buffer buffer = {stream->convertor.pBaseBuf, stream->convertor.count, stream->type};
    struct pml_stream reader;
    pml_open_for_packing(&reader, buffer);
    const size_t end = offset + length;
    const size_t last_boundary = seek(&reader.convertor, end);
    for (size_t next = offset; next < end;) {
        char* from = (char*)bytes + (next - offset);
        const size_t start = seek(&reader.convertor, next);
        if (start == next && next < last_boundary) {
            unpack(stream, next, from, last_boundary - next);
            next = last_boundary;
            continue;
        }
        const size_t read = pack_whole_elements(&reader.convertor, reader.carry, sizeof reader.carry);
        const size_t patch_end = start + read < end ? start + read : end;
        memcpy(reader.carry + (next - start), from, patch_end - next);
        unpack(stream, start, reader.carry, read);
        next = patch_end;
    }
    pml_close_stream(&reader);
}

static bool has_wide_elements(const ompi_datatype_t* type) {
    return (type->super.bdt_used & UINT32_C(1) << opal_datatype_long_double_complex.id) != 0;
}

static void open_stream(struct pml_stream* stream, ompi_datatype_t* type) {
    stream->stream.state = stream;
    stream->type = type;
    OMPI_DATATYPE_RETAIN(type);
    OBJ_CONSTRUCT(&stream->convertor, opal_convertor_t);
}

void pml_open_for_packing(struct pml_stream* stream, struct pml_buffer buffer) {
    open_stream(stream, buffer.type);
    stream->stream.copy = pack;
    stream->carry_offset = 0;
    stream->carry_length = 0;
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer.type->super, buffer.count,
                                             buffer.base, 0, &stream->convertor);
}

void pml_open_for_unpacking(struct pml_stream* stream, struct pml_buffer buffer) {
    open_stream(stream, buffer.type);
    stream->stream.copy = has_wide_elements(buffer.type) ? unpack_wide_elements : unpack;
    opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &buffer.type->super, buffer.count,
                                             buffer.base, 0, &stream->convertor);
}

void pml_close_stream(struct pml_stream* stream) {
    OBJ_DESTRUCT(&stream->convertor);
    OMPI_DATATYPE_RELEASE(stream->type);
}

#include "mpi-shim/buffer.h"

/* Room for any predefined type, twice over. */
enum { kTwoElements = 64 };

bool tl_mpi_is_plain(struct tl_mpi_buffer buffer) {
    if (tl_mpi_length(buffer) == 0) {
        return true;
    }
    return tl_mpi_is_one_piece(buffer) && !tl_mpi_is_on_device(tl_mpi_first_byte(buffer));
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

/* How many of these bytes, from the first on, the carry holds. */
static size_t in_carry(const struct tl_mpi_stream* stream, uint64_t offset, size_t length) {
    const uint64_t skipped = offset - stream->carry_offset;
    if (offset < stream->carry_offset || skipped >= stream->carry_length) {
        return 0;
    }
    const size_t rest = stream->carry_length - skipped;
    return rest < length ? rest : length;
}

static size_t take_from_carry(const struct tl_mpi_stream* stream, uint64_t offset, void* bytes,
                              size_t length) {
    const size_t taken = in_carry(stream, offset, length);
    if (taken > 0) {
        memcpy(bytes, stream->carry + (offset - stream->carry_offset), taken);
    }
    return taken;
}

/* Packs at least one byte. */
static size_t pack_some(struct tl_mpi_stream* stream, uint64_t offset, void* bytes, size_t length) {
    size_t packed = take_from_carry(stream, offset, bytes, length);
    if (packed > 0) {
        return packed;
    }
    const size_t position = seek(&stream->convertor, offset);
    if (position == offset && (packed = pack_whole_elements(&stream->convertor, bytes, length)) > 0) {
        return packed;
    }
    stream->carry_offset = position;
    stream->carry_length = pack_whole_elements(&stream->convertor, stream->carry, kTwoElements);
    return take_from_carry(stream, offset, bytes, length);
}

static void pack(void* state, uint64_t offset, void* bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        done += pack_some(state, offset + done, (char*)bytes + done, length - done);
    }
}

/* Unpacking takes parts of elements by itself. */
static void unpack(void* state, uint64_t offset, void* bytes, size_t length) {
    struct tl_mpi_stream* stream = state;
    seek(&stream->convertor, offset);
    struct iovec piece = {.iov_base = bytes, .iov_len = length};
    uint32_t pieces = 1;
    opal_convertor_unpack(&stream->convertor, &piece, &pieces, &length);
}

static void unpack_carry(struct tl_mpi_stream* stream) {
    if (stream->carry_length > 0) {
        unpack(stream, stream->carry_offset, stream->carry, stream->carry_length);
    }
}

/* Open MPI overruns its stack when it unpacks part of an element of more than 16 bytes. So whole elements are
 * read from the buffer into the carry, patched there, and unpacked when the stream moves on. */
static void unpack_wide_elements(void* state, uint64_t offset, void* bytes, size_t length) {
    struct tl_mpi_stream* stream = state;
    for (size_t done = 0; done < length;) {
        const size_t patched = in_carry(stream, offset + done, length - done);
        if (patched > 0) {
            memcpy(stream->carry + (offset + done - stream->carry_offset), (char*)bytes + done, patched);
            done += patched;
        } else {
            unpack_carry(stream);
            stream->carry_offset = seek(&stream->reader, offset + done);
            stream->carry_length = pack_whole_elements(&stream->reader, stream->carry, sizeof stream->carry);
        }
    }
}

static bool has_wide_elements(const ompi_datatype_t* type) {
    return (type->super.bdt_used & UINT32_C(1) << opal_datatype_long_double_complex.id) != 0;
}

static void open_stream(struct tl_mpi_stream* stream, ompi_datatype_t* type) {
    stream->stream.state = stream;
    stream->type = type;
    stream->carry_offset = 0;
    stream->carry_length = 0;
    OMPI_DATATYPE_RETAIN(type);
}

static void prepare_to_read(opal_convertor_t* convertor, struct tl_mpi_buffer buffer) {
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer.type->super, buffer.count,
                                             buffer.base, 0, convertor);
}

void tl_mpi_open_for_packing(struct tl_mpi_stream* stream, struct tl_mpi_buffer buffer) {
    open_stream(stream, buffer.type);
    stream->stream.copy = pack;
    prepare_to_read(&stream->convertor, buffer);
}

void tl_mpi_open_for_unpacking(struct tl_mpi_stream* stream, struct tl_mpi_buffer buffer) {
    open_stream(stream, buffer.type);
    stream->stream.copy = unpack;
    OBJ_CONSTRUCT(&stream->convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &buffer.type->super, buffer.count,
                                             buffer.base, 0, &stream->convertor);
    if (has_wide_elements(buffer.type)) {
        stream->stream.copy = unpack_wide_elements;
        prepare_to_read(&stream->reader, buffer);
    }
}

void tl_mpi_close_stream(struct tl_mpi_stream* stream) {
    if (stream->stream.copy == unpack_wide_elements) {
        unpack_carry(stream);
        OBJ_DESTRUCT(&stream->reader);
    }
    OBJ_DESTRUCT(&stream->convertor);
    OMPI_DATATYPE_RELEASE(stream->type);
}

package format

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// zstdWindow is the largest that compression levels up to 19 ask for.
const zstdWindow = 8 << 20

// inflate undoes another client's compression, up to the limit on bodies.
func inflate(codec transport.Codec, body []byte) ([]byte, error) {
	if codec == transport.Plain {
		return body, nil
	}
	inflated, err := readInflated(codec, bytes.NewReader(body))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its body cannot be decompressed: %w", err)
	case len(inflated) > api.MaxBodyBytes:
		return nil, fmt.Errorf("its body decompresses to more than %d bytes", api.MaxBodyBytes)
	}
	return inflated, nil
}

func readInflated(codec transport.Codec, in io.Reader) ([]byte, error) {
	switch codec {
	case transport.Zlib:
		r, err := zlib.NewReader(in)
		if err != nil {
			return nil, err
		}
		in = r
	case transport.Zstd:
		r, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		in = r
	case transport.LZ4:
		in = lz4.NewReader(in)
	default:
		return nil, fmt.Errorf("unknown codec %d", codec)
	}
	return io.ReadAll(io.LimitReader(in, api.MaxBodyBytes+1))
}

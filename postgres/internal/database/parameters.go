package database

import (
	"encoding/binary"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// parameters are a statement's values in PostgreSQL's binary form. Their types go with them, so the
// server need not be asked first what it expects, which a pooler would make a round trip for each statement.
type parameters struct {
	types  []uint32
	values [][]byte
}

func encode(statement sqldb.Statement) (parameters, error) {
	n := len(statement.Args) + len(statement.Rows)
	p := parameters{make([]uint32, 0, n), make([][]byte, 0, n)}
	for _, arg := range statement.Args {
		switch arg := arg.(type) {
		case int64:
			p.add(pgtype.Int8OID, binary.BigEndian.AppendUint64(nil, uint64(arg)))
		case string:
			p.add(pgtype.TextOID, []byte(arg))
		case []byte:
			p.add(pgtype.ByteaOID, arg)
		case []int64:
			p.add(pgtype.Int8ArrayOID, numberArray(arg))
		default:
			return p, fmt.Errorf("%w: a statement has an argument of type %T", api.ErrInvalid, arg)
		}
	}
	for i, column := range statement.Rows {
		switch statement.Query.Columns[i].Type {
		case sqldb.Int:
			p.add(pgtype.Int8ArrayOID, numberArray(column.Ints))
		case sqldb.Text:
			p.add(pgtype.TextArrayOID, bytesArray(pgtype.TextOID, column.Texts))
		case sqldb.Blob:
			p.add(pgtype.ByteaArrayOID, bytesArray(pgtype.ByteaOID, column.Blobs))
		}
	}
	return p, nil
}

func (p *parameters) add(oid uint32, value []byte) {
	p.types, p.values = append(p.types, oid), append(p.values, value)
}

// newArray starts an array of one dimension and no NULL, with room for elements of size bytes in all.
// pgx's own encoder allocates for each element, and copies the bodies again each time that its buffer grows.
func newArray(element uint32, length, size int) []byte {
	header := [...]uint32{1, 0, element, uint32(length), 1}
	array := make([]byte, 0, 4*(len(header)+length)+size)
	for _, field := range header {
		array = binary.BigEndian.AppendUint32(array, field)
	}
	return array
}

func numberArray(numbers []int64) []byte {
	array := newArray(pgtype.Int8OID, len(numbers), 8*len(numbers))
	for _, n := range numbers {
		array = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(array, 8), uint64(n))
	}
	return array
}

func bytesArray[E string | []byte](element uint32, values []E) []byte {
	size := 0
	for _, value := range values {
		size += len(value)
	}
	array := newArray(element, len(values), size)
	for _, value := range values {
		array = append(binary.BigEndian.AppendUint32(array, uint32(len(value))), value...)
	}
	return array
}

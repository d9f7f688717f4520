package sqlmq

import (
	"bytes"
	"encoding/json"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// propertiesStart begins a headers column whose first member holds the message's
// properties. They have no column, so that they need no migration, and a relay of the first
// release sends them as a header instead of setting the row aside. The space tells the member
// from a user's header of that name, since json.Marshal never starts with one.
const propertiesStart = ` {"anymq-properties":`

// encodeHeaders returns the headers column. Nothing in it can fail to encode.
func encodeHeaders(m *api.Message) (column []byte) {
	if len(m.Headers) > 0 {
		column, _ = json.Marshal(m.Headers)
	}
	p := kit.PropertiesOf(m)
	if p == (kit.Properties{}) {
		return column
	}
	object, _ := json.Marshal(p)
	quoted, _ := json.Marshal(string(object))
	start := append([]byte(propertiesStart), quoted...)
	if column == nil {
		return append(start, '}')
	}
	return append(append(start, ','), column[1:]...)
}

// decodeHeaders undoes encodeHeaders.
func decodeHeaders(column []byte, m *api.Message) error {
	if rest, found := bytes.CutPrefix(column, []byte(propertiesStart)); found {
		var object string
		var p kit.Properties
		decoder := json.NewDecoder(bytes.NewReader(rest))
		if err := decoder.Decode(&object); err != nil {
			return err
		}
		if err := json.Unmarshal([]byte(object), &p); err != nil {
			return err
		}
		p.CopyTo(m)
		if rest = rest[decoder.InputOffset():]; string(rest) == "}" {
			return nil
		}
		column = append([]byte("{"), bytes.TrimPrefix(rest, []byte(","))...)
	}
	return json.Unmarshal(column, &m.Headers)
}

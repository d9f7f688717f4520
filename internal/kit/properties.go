package kit

import "github.com/anymq/anymq/api"

// Properties is a message's properties in JSON, as the SQL tables and exports store them.
type Properties struct {
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
	CorrelationID   string `json:"correlation_id,omitempty"`
	ReplyTo         string `json:"reply_to,omitempty"`
	Type            string `json:"type,omitempty"`
	AppID           string `json:"app_id,omitempty"`
	Priority        uint8  `json:"priority,omitempty"`
}

// PropertiesOf returns a message's properties.
func PropertiesOf(m *api.Message) Properties {
	return Properties{m.ContentType, m.ContentEncoding, m.CorrelationID, m.ReplyTo, m.Type, m.AppID, m.Priority}
}

// CopyTo sets a message's properties.
func (p *Properties) CopyTo(m *api.Message) {
	m.ContentType, m.ContentEncoding, m.CorrelationID, m.ReplyTo = p.ContentType, p.ContentEncoding, p.CorrelationID, p.ReplyTo
	m.Type, m.AppID, m.Priority = p.Type, p.AppID, p.Priority
}

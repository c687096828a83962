//! Thrift calls on values that keep every field. Generated types would drop those of a newer metastore when a table
//! is written back.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TStructIdentifier, TType,
};

use crate::{Cause, TIMEOUT};

const DEEPEST: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(BTreeMap<i16, Value>),
    /// A list or a set, with the type of its items.
    List(TType, TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

pub(super) fn fields(fields: impl IntoIterator<Item = (i16, Value)>) -> Value {
    Value::Struct(fields.into_iter().collect())
}

pub(super) fn list(item: TType, items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(TType::List, item, items.into_iter().collect())
}

pub(super) fn text(text: impl Into<String>) -> Value {
    Value::Bytes(text.into().into())
}

pub(super) fn texts<T: Into<String>>(pairs: impl IntoIterator<Item = (T, T)>) -> Value {
    Value::Map(TType::String, TType::String, pairs.into_iter().map(|(key, value)| (text(key), text(value))).collect())
}

impl Value {
    pub(super) fn field(&self, id: i16) -> Option<&Self> {
        if let Self::Struct(fields) = self { fields.get(&id) } else { None }
    }

    pub(super) fn with(mut self, changed: impl IntoIterator<Item = (i16, Self)>) -> Self {
        if let Self::Struct(fields) = &mut self {
            fields.extend(changed);
        }
        self
    }

    pub(super) fn items(&self) -> &[Self] {
        if let Self::List(.., items) = self { items } else { &[] }
    }

    pub(super) fn text(&self) -> String {
        if let Self::Bytes(bytes) = self { String::from_utf8_lossy(bytes).into_owned() } else { String::new() }
    }

    pub(super) fn texts(&self) -> BTreeMap<String, String> {
        let Self::Map(.., pairs) = self else { return BTreeMap::new() };
        pairs.iter().map(|(key, value)| (key.text(), value.text())).collect()
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::Byte(_) => TType::I08,
            Self::Short(_) => TType::I16,
            Self::Int(_) => TType::I32,
            Self::Long(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(kind, ..) => *kind,
            Self::Map(..) => TType::Map,
        }
    }

    /// The binary protocol has no marks for ends, and frames a set as it does a list.
    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => out.write_bool(*value),
            Self::Byte(value) => out.write_i8(*value),
            Self::Short(value) => out.write_i16(*value),
            Self::Int(value) => out.write_i32(*value),
            Self::Long(value) => out.write_i64(*value),
            Self::Double(value) => out.write_double(*value),
            Self::Bytes(value) => out.write_bytes(value),
            Self::Struct(fields) => {
                out.write_struct_begin(&TStructIdentifier::new(""))?;
                for (&id, value) in fields {
                    out.write_field_begin(&TFieldIdentifier::new("", value.kind(), id))
                        .and_then(|()| value.write(out))?;
                }
                out.write_field_stop()
            }
            Self::List(_, item, items) => {
                out.write_list_begin(&TListIdentifier::new(*item, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Map(key, value, pairs) => {
                out.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                pairs.iter().try_for_each(|(key, value)| key.write(out).and_then(|()| value.write(out)))
            }
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let inner = |input: &mut dyn TInputProtocol, kind| Self::read(input, kind, depth + 1);
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::Byte(input.read_i8()?),
            TType::I16 => Self::Short(input.read_i16()?),
            TType::I32 => Self::Int(input.read_i32()?),
            TType::I64 => Self::Long(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct if depth < DEEPEST => {
                let mut fields = BTreeMap::new();
                while let TFieldIdentifier { field_type, id: Some(id), .. } = input.read_field_begin()?
                    && field_type != TType::Stop
                {
                    fields.insert(id, inner(input, field_type)?);
                }
                Self::Struct(fields)
            }
            TType::List | TType::Set if depth < DEEPEST => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                Self::List(kind, element_type, (0..size).map(|_| inner(input, element_type)).collect::<Result<_, _>>()?)
            }
            TType::Map if depth < DEEPEST => {
                let map = input.read_map_begin()?;
                let (key, value) = (map.key_type.unwrap_or(TType::String), map.value_type.unwrap_or(TType::String));
                let pairs = (0..map.size).map(|_| Ok((inner(input, key)?, inner(input, value)?)));
                Self::Map(key, value, pairs.collect::<thrift::Result<_>>()?)
            }
            _ => return Err("the answer is not a metastore's".into()),
        })
    }
}

/// To the first that answers.
pub(super) fn connect(addresses: &[String]) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::Error::other("its host's name is unknown"));
    for address in addresses.iter().flat_map(|address| address.to_socket_addrs()).flatten() {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(10)));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT))).map(|()| stream)
}

/// Field 0 of the answer is the result, and any other is an exception.
pub(super) fn call(stream: &TcpStream, method: &str, arguments: Vec<Value>) -> Result<Value, Cause> {
    let exchange = || -> thrift::Result<_> {
        let mut out = TBinaryOutputProtocol::new(BufWriter::new(stream), true);
        out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1))?;
        fields((1..).zip(arguments)).write(&mut out).and_then(|()| out.flush())?;
        let mut input = TBinaryInputProtocol::new(BufReader::new(stream), true);
        Ok((input.read_message_begin()?.message_type, Value::read(&mut input, TType::Struct, 0)?))
    };
    match exchange() {
        Ok((TMessageType::Exception, failure)) => Err(failure.field(1).map(Value::text).unwrap_or_default().into()),
        Ok((_, answer)) => Ok(answer),
        Err(thrift::Error::Transport(cause)) => Err(format!("the connection broke: {}", cause.message).into()),
        Err(_) => Err("the answer is not a metastore's".into()),
    }
}

//! The `.loc` directives of one function.

use std::ops::Range;

use foldhash::HashMap;

use crate::lex::{Lexer, TokenKind, integer};

/// What a function's `.loc` directives name, each thing once, in order of appearance.
#[derive(Clone, Debug, Default)]
pub struct Locations {
    /// The source lines.
    pub places: Vec<Place>,
    /// Where the text has each label of an inlined function's name.
    pub labels: Vec<Range<usize>>,
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The number of its `.file` directive.
    pub file: u32,
    /// Its number, or 0 for none.
    pub line: u32,
    /// If it is in an inlined function, an index into [`Locations::labels`].
    pub label: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Recorder<'a> {
    locations: Locations,
    places: HashMap<Place, u32>,
    labels: HashMap<&'a [u8], u32>,
    /// Numbers each file, line and column so far.
    positions: HashMap<[u32; 3], u32>,
}

impl<'a> Recorder<'a> {
    /// Reads a directive's operands, and gives their canonical form: the place's index, the column,
    /// and the number of the position that it is inlined at.
    pub fn read(&mut self, tokens: &mut Lexer<'a>) -> Option<[u8; 12]> {
        let position @ [file, line, column] = read_position(tokens)?;
        let (mut label, mut caller) = (None, u32::MAX);
        if tokens.eat(TokenKind::Punct(b',')).is_some() {
            tokens.next_code().filter(|token| token.is("function_name"))?;
            let name = tokens.eat(TokenKind::Word)?;
            tokens.eat(TokenKind::Punct(b','))?;
            tokens.next_code().filter(|token| token.is("inlined_at"))?;
            // ptxas would also accept a position from an earlier function.
            caller = *self.positions.get(&read_position(tokens)?)?;
            let labels = &mut self.locations.labels;
            label =
                Some(*self.labels.entry(name.text).or_insert_with(|| push(labels, name.range())));
        }
        let (place, places) = (Place { file, line, label }, &mut self.locations.places);
        let place = *self.places.entry(place).or_insert_with(|| push(places, place));
        let count = self.positions.len() as u32;
        self.positions.entry(position).or_insert(count);
        [place, column, caller].map(u32::to_le_bytes).as_flattened().try_into().ok()
    }

    pub fn finish(self) -> Locations {
        self.locations
    }
}

fn read_position(tokens: &mut Lexer<'_>) -> Option<[u32; 3]> {
    let mut number = || u32::try_from(integer(tokens.next_code()?.text)?).ok();
    Some([number()?, number()?, number()?])
}

fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

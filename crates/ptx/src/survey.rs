//! One pass over a function or variable that writes its canonical form and lists what it uses.
//!
//! The canonical form is the text without what changes when *other* code is edited or the tree is
//! moved: comments, CRs, the numbers that compilers count through a file, source positions, and nvcc's
//! hash of the path. Line ends stay, so a line keeps its distance from the start of its item.

use std::ops::Range;

use foldhash::{HashSet, HashSetExt};
use memchr::{memchr, memchr_iter};

use crate::lex::{Lexer, TokenKind, is_word, is_word_start, run};
use crate::locations::{Locations, Recorder};
use crate::names::{Numbering, file_tag};
use crate::outline::{Item, ItemKind};
use crate::scan::{Marks, in_code};
use crate::tensor_memory::TensorMemory;

/// Stands for what the canonical form leaves out. Valid PTX has no such byte.
const ELIDED: u8 = 0x80;

/// What an item uses. `T` identifies a module-level name.
#[derive(Clone, Debug)]
pub struct Survey<T> {
    /// The module-level names that it calls, once for each call.
    pub calls: Vec<T>,
    /// Those that it names in any other way, likewise.
    pub mentions: Vec<T>,
    /// Those of the mentions that are in code, and in an instruction other than `mov`.
    pub operands: Vec<T>,
    /// Whether it calls through a pointer.
    pub calls_indirectly: bool,
    /// Whether it names a shared variable that it declares itself.
    pub names_own_shared: bool,
    /// What it does with tensor memory.
    pub tensor_memory: TensorMemory,
    /// Where its names first hold nvcc's tag for the source file, which the canonical form omits.
    pub tag: Option<Range<usize>>,
    /// Whether they hold other tags too. The canonical form keeps those.
    pub has_other_tags: bool,
    /// What its `.loc` directives say, which the canonical form omits.
    pub locations: Locations,
}

/// Why an item may not mean the same in another module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Irregular {
    /// It has a `#line` or the like.
    #[error("has a preprocessor line")]
    Preprocessor,
    /// It has a string with a line end in it.
    #[error("has a string of several lines")]
    LongString,
    /// Its body declares a global, a constant or something else of module-wide effect.
    #[error("declares something of module-wide effect in its body")]
    WideDeclaration,
    /// It declares variables by a pattern or a list, or with a name like a register's or a label's.
    #[error("has an unusual declaration")]
    UnusualDeclaration,
    /// It declares a name that the module or one of its shared variables has too.
    #[error("hides a name")]
    Shadowing,
    /// It calls something that is no module-level name, with no prototype to go by.
    #[error("has a call with a list of targets, or with none that is declared")]
    UnusualCall,
    /// It has a `txq` or `suq`, after which ptxas describes every kernel differently.
    #[error("queries a texture or surface")]
    TextureQuery,
    /// It has a `.loc` that is malformed or leans on one in another function.
    #[error("has an unusual .loc directive")]
    UnusualLocation,
}

/// Surveys a kernel, function or variable of `ptx`, passing its canonical form to `write` in
/// pieces. `resolve` says whether a word is a module-level name.
pub fn survey<T: Copy>(
    ptx: &[u8],
    item: &Item,
    resolve: impl Fn(&[u8]) -> Option<T>,
    write: impl FnMut(&[u8]),
) -> Result<Survey<T>, Irregular> {
    let ptx = &ptx[..item.range.end];
    let is_variable = matches!(item.kind, ItemKind::Variable(_));
    let mut surveyor = Surveyor {
        ptx,
        item,
        resolve,
        write,
        written: item.range.start,
        code_start: item.body.as_ref().filter(|_| !is_variable).map_or(ptx.len(), |it| it.start),
        declaration_end: 0,
        call_target: None,
        in_move: false,
        declares_shared: false,
        own_shared: HashSet::new(),
        own_others: Vec::new(),
        stems: HashSet::new(),
        numbering: Numbering::default(),
        recorder: Recorder::default(),
        survey: Survey {
            calls: Vec::new(),
            mentions: Vec::new(),
            operands: Vec::new(),
            calls_indirectly: false,
            names_own_shared: false,
            tensor_memory: TensorMemory::Unmanaged,
            tag: None,
            has_other_tags: false,
            locations: Locations::default(),
        },
    };
    let mut marks = Marks::new(ptx, item.range.start, |before, byte| {
        let starts_word = is_word_start(byte) & (before != b'.') & (before != b'%');
        (starts_word | (byte == b'.')) & !is_word(before)
            | (byte == b'/')
            | (byte == b'"')
            | (byte == b'#')
            | (byte == b'\r')
    });
    while let Some(at) = marks.next() {
        match ptx[at] {
            b'#' => return Err(Irregular::Preprocessor),
            b'\r' if ptx.get(at + 1) == Some(&b'\n') => surveyor.replace(at..at + 1, &[]),
            b'\r' => {}
            b'/' | b'"' => marks.skip_to(surveyor.comment_or_string(at)?),
            b'.' => marks.skip_to(surveyor.directive(at)?),
            _ => surveyor.word(at)?,
        }
    }
    // Scopes are not followed, so it would be open which of the two a use means.
    let Surveyor { own_shared, own_others, stems, .. } = &surveyor;
    if own_others.iter().any(|name| own_shared.contains(name))
        || own_shared.iter().any(|name| stems.contains(stem(name)))
    {
        return Err(Irregular::Shadowing);
    }
    surveyor.replace(ptx.len()..ptx.len(), &[]);
    surveyor.survey.locations = surveyor.recorder.finish();
    Ok(surveyor.survey)
}

struct Surveyor<'a, T, R, W> {
    ptx: &'a [u8],
    item: &'a Item,
    resolve: R,
    write: W,
    /// How much of the text has been passed on.
    written: usize,
    /// Where a function's body starts. Words before it are being declared.
    code_start: usize,
    /// Where the latest declaration in the body ends.
    declaration_end: usize,
    call_target: Option<usize>,
    in_move: bool,
    /// Whether that declaration is of shared memory.
    declares_shared: bool,
    own_shared: HashSet<&'a [u8]>,
    /// The other names that it declares, and the stems of its series of names.
    own_others: Vec<&'a [u8]>,
    stems: HashSet<&'a [u8]>,
    numbering: Numbering,
    recorder: Recorder<'a>,
    survey: Survey<T>,
}

impl<T: Copy, R: Fn(&[u8]) -> Option<T>, W: FnMut(&[u8])> Surveyor<'_, T, R, W> {
    fn replace(&mut self, range: Range<usize>, with: &[u8]) {
        (self.write)(&self.ptx[self.written..range.start]);
        (self.write)(with);
        self.written = range.end;
    }

    /// Replaces `range` but for its line ends.
    fn elide(&mut self, range: Range<usize>, with: &[u8]) {
        self.replace(range.clone(), with);
        memchr_iter(b'\n', &self.ptx[range]).for_each(|_| (self.write)(b"\n"));
    }

    fn comment_or_string(&mut self, at: usize) -> Result<usize, Irregular> {
        let Some(token) = Lexer::within(self.ptx, at..self.ptx.len()).next() else { return Ok(at) };
        match token.kind {
            TokenKind::Comment => self.elide(token.range(), b" "),
            _ if memchr(b'\n', token.text).is_some() => return Err(Irregular::LongString),
            _ => {}
        }
        Ok(token.end())
    }

    /// Returns where to go on.
    fn directive(&mut self, at: usize) -> Result<usize, Irregular> {
        let end = run(self.ptx, at + 1, is_word);
        let mut rest = Lexer::within(self.ptx, end..self.ptx.len());
        match &self.ptx[at..end] {
            _ if at < self.code_start => {}
            b".loc" => {
                let canonical = self.recorder.read(&mut rest).ok_or(Irregular::UnusualLocation)?;
                self.replace(end..end, &[ELIDED]);
                self.elide(end..rest.offset(), &canonical);
                return Ok(rest.offset());
            }
            b".reg" | b".local" | b".param" if at >= self.declaration_end => self.declare(at),
            b".shared" if at >= self.declaration_end => {
                self.declare(at);
                self.declares_shared = true;
                for token in Lexer::within(self.ptx, end..self.declaration_end).code() {
                    if token.is("<") || token.text[0] == b'%' || Numbering::applies(token.text) {
                        return Err(Irregular::UnusualDeclaration);
                    } else if token.kind == TokenKind::Word {
                        self.own_shared.insert(token.text);
                    }
                }
            }
            b".calltargets" => return Err(Irregular::UnusualCall),
            b".global" | b".const" | b".tex" | b".extern" | b".visible" | b".weak" | b".common"
            | b".func" | b".entry" | b".alias" | b".section" | b".target" => {
                return Err(Irregular::WideDeclaration);
            }
            _ => {}
        }
        Ok(end)
    }

    fn declare(&mut self, at: usize) {
        let semicolon = in_code(self.ptx, at, |byte| byte == b';').next();
        self.declaration_end = semicolon.unwrap_or(self.ptx.len());
        self.declares_shared = false;
    }

    /// Most words are opcodes. They leave early, which also lets a kernel be called `add`.
    #[inline]
    fn word(&mut self, at: usize) -> Result<(), Irregular> {
        let end = run(self.ptx, at, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        let is_opcode = matches!(self.ptx[end..], [b'.', _, next, ..] if is_word(next));
        if is_opcode {
            self.in_move = &self.ptx[at..end] == b"mov";
        }
        match &self.ptx[at..end] {
            TensorMemory::OPCODE if is_opcode => {
                let this = TensorMemory::read(Lexer::within(self.ptx, end..self.ptx.len()));
                self.survey.tensor_memory = self.survey.tensor_memory.max(this);
                Ok(())
            }
            b"txq" | b"suq" if is_opcode => Err(Irregular::TextureQuery),
            opcode if is_opcode && opcode != b"call" => Ok(()),
            _ => self.name(at..run(self.ptx, end, is_word)),
        }
    }

    fn name(&mut self, range: Range<usize>) -> Result<(), Irregular> {
        let word = &self.ptx[range.clone()];
        if self.ptx[..range.start].ends_with(b"::") {
            return Ok(());
        } else if word == b"call" && range.start > self.code_start {
            self.in_move = false;
            return self.call(range.end).ok_or(Irregular::UnusualCall);
        }
        let is_variable = matches!(self.item.kind, ItemKind::Variable(_));
        let is_declared = range.start < self.declaration_end.max(self.code_start) && !is_variable;
        let is_label = self.ptx.get(range.end) == Some(&b':');
        let is_called = self.call_target == Some(range.start);
        match (self.resolve)(word) {
            _ if self.item.name.as_ref() == Some(&range) => {}
            Some(_) if is_declared || is_label || self.stems.contains(stem(word)) => {
                return Err(Irregular::Shadowing);
            }
            Some(symbol) if is_called => self.survey.calls.push(symbol),
            Some(symbol) => {
                self.survey.mentions.push(symbol);
                self.survey.operands.extend((!is_variable && !self.in_move).then_some(symbol));
            }
            None if is_variable && word != b"generic" => return Err(Irregular::UnusualDeclaration),
            None => {
                self.survey.names_own_shared |= !is_declared && self.own_shared.contains(word);
                if is_declared && self.is_pattern(range.end) {
                    if Numbering::applies(word) {
                        return Err(Irregular::UnusualDeclaration);
                    }
                    self.stems.insert(stem(word));
                } else if is_label || is_declared && !self.declares_shared {
                    self.own_others.push(word);
                }
                if let Some((digits, number)) = self.numbering.renumber(word) {
                    let [a, b, c, d] = number.to_le_bytes();
                    let digits = range.start + digits.start..range.start + digits.end;
                    self.replace(digits, &[ELIDED, a, b, c, d]);
                    return Ok(());
                }
            }
        }
        self.elide_tags(range);
        Ok(())
    }

    /// Whether the name that ends at `end` declares a numbered series, as `%r<5>` does.
    fn is_pattern(&self, end: usize) -> bool {
        Lexer::within(self.ptx, end..self.ptx.len()).eat(TokenKind::Punct(b'<')).is_some()
    }

    fn elide_tags(&mut self, word: Range<usize>) {
        let mut start = word.start;
        while let Some(tag) = file_tag(&self.ptx[start..word.end]) {
            let tag = start + tag.start..start + tag.end;
            start = tag.end;
            if self.ptx[self.survey.tag.get_or_insert(tag.clone()).clone()] == self.ptx[tag.clone()]
            {
                self.replace(tag, &[ELIDED]);
            } else {
                self.survey.has_other_tags = true;
            }
        }
    }

    /// Reads on from the word `call` to its target, and for a pointer to its prototype.
    fn call(&mut self, start: usize) -> Option<()> {
        let mut tokens = Lexer::within(self.ptx, start..self.ptx.len());
        while tokens.eat(TokenKind::Directive).is_some() {}
        skip_operand_list(&mut tokens);
        let target = tokens.eat(TokenKind::Word)?;
        if (self.resolve)(target.text).is_some() {
            self.call_target = Some(target.start);
            return Some(());
        }
        tokens.eat(TokenKind::Punct(b','))?;
        skip_operand_list(&mut tokens);
        let prototype = tokens.eat(TokenKind::Word)?;
        self.survey.calls_indirectly = true;
        (self.resolve)(prototype.text).is_none().then_some(())
    }
}

/// Skips a call's results or arguments, if they come next, and the comma after them.
fn skip_operand_list(tokens: &mut Lexer<'_>) {
    if tokens.eat(TokenKind::Punct(b'(')).is_some() {
        // Stopping at the next call keeps a list that never ends from being read again and again.
        tokens.find(|token| token.is(")") || token.is("call"));
        tokens.eat(TokenKind::Punct(b','));
    }
}

/// A name without the digits at its end.
fn stem(name: &[u8]) -> &[u8] {
    &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)]
}

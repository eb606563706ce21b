//! A module as a sequence of top-level items.

use std::ops::Range;

use crate::lex::{Lexer, Token, TokenKind};
use crate::scan::{block_end, in_code};

/// What an [`Item`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// `.version 9.0`
    Version,
    /// `.target sm_90, debug`
    Target,
    /// `.address_size 64`
    AddressSize,
    /// `.file 1 "a.cu"`, with or without its time and size.
    File,
    /// `.section .debug_str { ... }`
    Section,
    /// `.pragma "nounroll";`
    Pragma,
    /// `.alias a, b;`
    Alias,
    /// An `.entry`: a definition if it has a body, else a declaration.
    Kernel,
    /// A `.func`: a definition if it has a body, else a declaration.
    Function,
    /// A variable. One declaration can hold several names; the item has the first.
    Variable(Space),
    /// Text that starts no item, up to the next one; or an item that never ends.
    Unknown,
}

/// The state space of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// `.global`
    Global,
    /// `.const`
    Const,
    /// `.shared`
    Shared,
    /// `.local`, `.param`, `.reg` or `.tex`, which are rare or obsolete outside a function.
    Other,
}

/// Who else sees a kernel, function or variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// No linking directive.
    Private,
    /// `.visible`
    Visible,
    /// `.extern`
    Extern,
    /// `.weak`
    Weak,
    /// `.common`
    Common,
}

/// One top-level directive, declaration or definition. Ranges count from the module's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// What it is.
    pub kind: ItemKind,
    /// Its linking directive.
    pub linkage: Linkage,
    /// From its first token to its last. Only trivia lies between two items.
    pub range: Range<usize>,
    /// The name that it declares, or a directive's first operand: `9.0`, `sm_90`, `.debug_str`.
    pub name: Option<Range<usize>>,
    /// The braces of a definition or section with all they hold, or an initialiser between its
    /// `=` and `;`.
    pub body: Option<Range<usize>>,
}

/// The items of `ptx`, in order.
pub fn outline(ptx: &[u8]) -> Outline<'_> {
    Outline { ptx, tokens: crate::lex(ptx) }
}

/// An iterator over a module's items. It skips through bodies without lexing them.
#[derive(Clone, Debug)]
pub struct Outline<'a> {
    ptx: &'a [u8],
    tokens: Lexer<'a>,
}

impl Iterator for Outline<'_> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        let first = self.tokens.next_code()?;
        let mut item = Item {
            kind: ItemKind::Unknown,
            linkage: Linkage::Private,
            range: first.range(),
            name: None,
            body: None,
        };
        let mut keyword = first;
        if let Some(linkage) = linkage(first) {
            let mut ahead = self.tokens.clone();
            if let Some(next) = ahead.next_code().filter(|&next| kind(next).is_some_and(is_linked))
            {
                (item.linkage, keyword, self.tokens) = (linkage, next, ahead);
            }
        }
        item.kind = kind(keyword).unwrap_or(ItemKind::Unknown);
        let complete = match item.kind {
            ItemKind::Version | ItemKind::AddressSize => self.list(&mut item, TokenKind::Number),
            ItemKind::Target => self.list(&mut item, TokenKind::Word),
            ItemKind::File => self.file(&mut item),
            ItemKind::Unknown => self.junk(first),
            _ => self.declaration(&mut item),
        };
        if complete.is_none() {
            item.kind = ItemKind::Unknown;
        }
        item.range.end = self.tokens.offset();
        Some(item)
    }
}

impl Outline<'_> {
    fn list(&mut self, item: &mut Item, of: TokenKind) -> Option<()> {
        item.name = Some(self.tokens.eat(of)?.range());
        self.more(of)
    }

    fn file(&mut self, item: &mut Item) -> Option<()> {
        item.name = Some(self.tokens.eat(TokenKind::Number)?.range());
        self.tokens.eat(TokenKind::String)?;
        self.more(TokenKind::Number)
    }

    fn more(&mut self, of: TokenKind) -> Option<()> {
        while self.tokens.eat(TokenKind::Punct(b',')).is_some() {
            self.tokens.eat(of)?;
        }
        Some(())
    }

    /// Anything that ends with a semicolon or a block.
    fn declaration(&mut self, item: &mut Item) -> Option<()> {
        let naming =
            if item.kind == ItemKind::Section { TokenKind::Directive } else { TokenKind::Word };
        let (mut parentheses, mut in_pragma) = (0usize, false);
        loop {
            let token = self.tokens.next_code()?;
            match token.kind {
                TokenKind::Punct(b'(') => parentheses += 1,
                TokenKind::Punct(b')') => parentheses = parentheses.saturating_sub(1),
                // A pragma may stand between a kernel's parameters and its body.
                TokenKind::Directive if token.is(".pragma") => in_pragma = true,
                TokenKind::Punct(b';') if in_pragma => in_pragma = false,
                TokenKind::Punct(b';') => return Some(()),
                TokenKind::Punct(b'{') => {
                    item.body = Some(token.start..self.jump(block_end(self.ptx, token.start))?);
                    return Some(());
                }
                TokenKind::Punct(b'=') if matches!(item.kind, ItemKind::Variable(_)) => {
                    let semicolon = in_code(self.ptx, token.end(), |byte| byte == b';').next();
                    item.body = Some(token.end()..self.jump(semicolon.map(|at| at + 1))? - 1);
                    return Some(());
                }
                kind if kind == naming && parentheses == 0 && item.name.is_none() => {
                    item.name = Some(token.range());
                }
                _ => {}
            }
        }
    }

    fn junk(&mut self, first: Token<'_>) -> Option<()> {
        let mut token = first;
        loop {
            if token.kind == TokenKind::Punct(b'{') {
                self.jump(block_end(self.ptx, token.start))?;
            }
            let mut ahead = self.tokens.clone();
            token = ahead.next_code().filter(|&it| kind(it).is_none() && linkage(it).is_none())?;
            self.tokens = ahead;
        }
    }

    /// Continues at `offset`, or at the end of the text if there is none.
    fn jump(&mut self, offset: Option<usize>) -> Option<usize> {
        let end = self.ptx.len();
        self.tokens = Lexer::within(self.ptx, offset.unwrap_or(end)..end);
        offset
    }
}

fn is_linked(kind: ItemKind) -> bool {
    matches!(kind, ItemKind::Kernel | ItemKind::Function | ItemKind::Variable(_))
}

fn linkage(token: Token<'_>) -> Option<Linkage> {
    Some(match token.text {
        b".visible" => Linkage::Visible,
        b".extern" => Linkage::Extern,
        b".weak" => Linkage::Weak,
        b".common" => Linkage::Common,
        _ => return None,
    })
}

fn kind(token: Token<'_>) -> Option<ItemKind> {
    Some(match token.text {
        b".version" => ItemKind::Version,
        b".target" => ItemKind::Target,
        b".address_size" => ItemKind::AddressSize,
        b".file" => ItemKind::File,
        b".section" => ItemKind::Section,
        b".pragma" => ItemKind::Pragma,
        b".alias" => ItemKind::Alias,
        b".entry" => ItemKind::Kernel,
        b".func" => ItemKind::Function,
        b".global" => ItemKind::Variable(Space::Global),
        b".const" => ItemKind::Variable(Space::Const),
        b".shared" => ItemKind::Variable(Space::Shared),
        b".local" | b".param" | b".reg" | b".tex" => ItemKind::Variable(Space::Other),
        _ => return None,
    })
}

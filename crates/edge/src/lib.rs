//! Fans app topics out over WebSocket.
